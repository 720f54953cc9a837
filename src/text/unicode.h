#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace terrace {

/// U+FFFD, which stands for a broken character.
inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

/// A rare symbol that `ControlTokens` puts into text. Trimming, changing case and printing as JSON all leave it alone.
inline constexpr std::string_view kControlMark = "\u2BD1";

/// A UTF-8 character, or the bytes of a broken one up to the first that cannot belong to it.
struct Character {
  int32_t code = -1;
  size_t size = 1;
  bool cut_short = false;  ///< the text ended, and more bytes could still complete it

  bool valid() const { return code >= 0; }
};

/// `text` must not be empty.
Character first_character(std::string_view text);
void append_character(std::string& text, int32_t code);
/// Of text that is UTF-8.
int64_t count_characters(std::string_view text);
/// The length of the longest prefix that is UTF-8.
size_t valid_prefix(std::string_view text);

/// Normalises as the `tokenizers` package does, in n log n time. Bytes that are not UTF-8 stay as they are.
std::string to_nfc(std::string_view text);

/// A UTF-8 text of the same length, in which PCRE2 finds the classes that `tokenizers` finds in `text`.
/// A byte that is not UTF-8 counts as a symbol.
std::string with_stand_ins(std::string_view text);

}  // namespace terrace
