#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/unicode.h"

namespace terrace::jinja {
namespace {

bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

std::string_view trailing_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  spend_scanning(text.substr(start));
  return text.substr(start);
}

/// Negative if `character` is not UTF-8.
int32_t code_of(std::string_view character) {
  const Character decoded = first_character(character);
  return decoded.size == character.size() ? decoded.code : -1;
}

bool is_among(std::string_view character, std::optional<std::string_view> characters) {
  return characters ? find_text(*characters, character) != npos : is_space(code_of(character));
}

bool is_line_break(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_cased(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool starts_word(Case style, int32_t previous) {
  if (style == Case::kTitle) return !is_cased(previous);
  if (style != Case::kTitleFilter) return false;
  return is_space(previous) || (previous > 0 && previous < 0x80 && std::strchr("-([{<", previous) != nullptr);
}

}  // namespace

bool is_space(int32_t code) {
  const utf8proc_property_t& property = *utf8proc_get_property(code);
  return property.category == UTF8PROC_CATEGORY_ZS || property.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_B || property.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

std::string_view leading_character(std::string_view text) {
  const std::string_view character(text.begin(), std::find_if_not(text.begin() + 1, text.end(), is_continuation));
  spend_scanning(character);
  return character;
}

size_t count_characters(std::string_view text) {
  spend(text.size() / 16);
  return text.empty() ? 0 : text.size() - std::ranges::count_if(text.substr(1), is_continuation);
}

std::string_view drop_characters(std::string_view text, size_t count) {
  size_t at = 0;
  for (; count > 0 && at < text.size(); --count) {
    do ++at;
    while (at < text.size() && is_continuation(text[at]));
  }
  spend(at / 16);
  return text.substr(at);
}

std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty()) {
    const std::string_view character = leading_character(text);
    if (!is_among(character, characters)) break;
    text.remove_prefix(character.size());
  }
  return text;
}

std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty()) {
    const std::string_view character = trailing_character(text);
    if (!is_among(character, characters)) break;
    text.remove_suffix(character.size());
  }
  return text;
}

size_t find_text(std::string_view text, std::string_view wanted) {
  if (wanted.empty()) return 0;
  if (wanted.size() > text.size()) return npos;
  // Unlike std::string_view::find, memmem is linear.
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), wanted.data(), wanted.size()));
  spend(1 + ((found != nullptr ? found - text.data() : text.size()) + wanted.size()) / 8);
  return found != nullptr ? found - text.data() : npos;
}

List split(std::string_view text, std::string_view separator, int64_t limit) {
  if (separator.empty()) fail("cannot split at an empty separator");
  List parts;
  while (std::ssize(parts) != limit) {
    const size_t at = find_text(text, separator);
    if (at == npos) break;
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.emplace_back(text);
  return parts;
}

List split_words(std::string_view text, int64_t limit) {
  List words;
  for (text = strip_left(text); !text.empty(); text = strip_left(text)) {
    size_t size = std::ssize(words) == limit ? text.size() : 0;
    while (size < text.size()) {
      const std::string_view character = leading_character(text.substr(size));
      if (is_space(code_of(character))) break;
      size += character.size();
    }
    words.emplace_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return words;
}

List split_lines(std::string_view text, bool keep_ends) {
  List lines;
  size_t at = 0;
  while (at < text.size()) {
    const std::string_view character = leading_character(text.substr(at));
    if (!is_line_break(code_of(character))) {
      at += character.size();
      continue;
    }
    const size_t end = at + (text.substr(at).starts_with("\r\n") ? 2 : character.size());
    lines.emplace_back(text.substr(0, keep_ends ? end : at));
    text.remove_prefix(end);
    at = 0;
  }
  if (!text.empty()) lines.emplace_back(text);
  return lines;
}

std::string replace(std::string_view text, std::string_view old, std::string_view with, int64_t limit) {
  TextBuilder out;
  for (int64_t done = 0; done != limit; ++done) {
    size_t at = find_text(text, old);
    // The empty string is found before each character, and at the end.
    if (old.empty() && done > 0) at = text.empty() ? npos : leading_character(text).size();
    if (at == npos) break;
    out << text.substr(0, at) << with;
    text.remove_prefix(at + old.size());
  }
  return (out << text).take();
}

std::string reversed(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::string_view character = trailing_character(text);
    out += character;
    text.remove_suffix(character.size());
  }
  return out;
}

std::string escape_html(std::string_view text) {
  std::string out = replace(text, "&", "&amp;", -1);
  for (const auto& [from, to] : {std::pair{"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    out = replace(out, from, to, -1);
  }
  return out;
}

std::string change_case(std::string_view text, Case wanted) {
  constexpr int32_t kSharpS = 0xDF;
  TextBuilder out;
  int32_t previous = -1;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = leading_character(text.substr(at));
    const int32_t code = code_of(character);
    const bool upper = wanted == Case::kUpper || (wanted != Case::kLower && at == 0) || starts_word(wanted, previous);
    std::string changed;
    if (code < 0) {
      changed = character;
    } else if (upper && code == kSharpS) {
      changed = wanted == Case::kUpper || wanted == Case::kTitleFilter ? "SS" : "Ss";
    } else {
      append_character(changed, upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
    }
    out << changed;
    previous = code;
    at += character.size();
  }
  return out.take();
}

}  // namespace terrace::jinja
