#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace terrace {

/// Changes only A to Z, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

/// As in a URI. A % that two hexadecimal digits do not follow stands.
inline std::string percent_decoded(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    uint8_t byte = 0;
    const char* digits = text.data() + at + 1;
    const bool escaped =
        text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    result += escaped ? static_cast<char>(byte) : text[at];
    at += escaped ? 2 : 0;
  }
  return result;
}

}  // namespace terrace
