#include "text/stream.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"

namespace terrace {

std::string Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Character next = first_character(rest);
    if (next.cut_short) break;
    text += next.valid() ? rest.substr(0, next.size) : kReplacement;
    rest.remove_prefix(next.size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

std::string Utf8Stream::finish() { return std::string(std::exchange(pending_, {}).empty() ? "" : kReplacement); }

std::string as_utf8(std::string_view bytes) {
  Utf8Stream characters;
  const std::string text = characters.push(bytes);
  return text + characters.finish();
}

void StopStrings::Search::advance(char byte) {
  while (progress > 0 && text[progress] != byte) progress = borders[progress - 1];
  if (text[progress] == byte) ++progress;
}

StopStrings::StopStrings(const std::vector<std::string>& stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    Search search{.text = stop, .borders = {0}};
    for (const char byte : std::string_view(stop).substr(1)) {
      search.advance(byte);
      search.borders.push_back(search.progress);
    }
    search.progress = 0;
    searches_.push_back(std::move(search));
  }
  std::ranges::stable_sort(searches_, std::greater(), [](const Search& search) { return search.text.size(); });
}

std::string StopStrings::push(std::string_view text) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    for (Search& search : searches_) {
      search.advance(byte);
      if (search.progress < search.text.size()) continue;
      matched_ = search.text;
      held_.resize(held_.size() - search.progress);
      return std::exchange(held_, {});
    }
  }
  size_t undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.progress);
  std::string released = held_.substr(0, held_.size() - undecided);
  held_.erase(0, released.size());
  return released;
}

std::string StopStrings::finish() {
  for (Search& search : searches_) search.progress = 0;
  return std::exchange(held_, {});
}

}  // namespace terrace
