#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

namespace terrace {

template <class Entry>
struct SpellingMatch {
  size_t agreeing = 0;             ///< bytes that some spelling starts with
  const Entry* longest = nullptr;  ///< of those that are spelled in full
};

/// Matches the start of `text` against entries sorted by `spelling`, which are narrowed byte by byte, as a trie is.
template <class Entry, class Spelling>
SpellingMatch<Entry> match_start(std::string_view text, std::span<const Entry> entries, Spelling spelling) {
  SpellingMatch<Entry> match;
  for (size_t depth = 0; depth < text.size(); ++depth) {
    const auto byte_at_depth = [&](const Entry& entry) {
      return depth < spelling(entry).size() ? static_cast<uint8_t>(spelling(entry)[depth]) : -1;
    };
    const int byte = static_cast<uint8_t>(text[depth]);
    const auto first = std::ranges::lower_bound(entries, byte, {}, byte_at_depth);
    entries = {first, std::ranges::upper_bound(first, entries.end(), byte, {}, byte_at_depth)};
    if (entries.empty()) break;
    match.agreeing = depth + 1;
    if (spelling(entries.front()).size() == match.agreeing) match.longest = &entries.front();
  }
  return match;
}

}  // namespace terrace
