#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

/// Python's string operations on UTF-8 text. Each takes linear time, and charges the budget for it.
namespace terrace::jinja {

inline constexpr size_t npos = std::string_view::npos;

bool is_space(int32_t code);
/// The first character of a text that is not empty. A byte that is not UTF-8 belongs to the character before it.
std::string_view leading_character(std::string_view text);
size_t count_characters(std::string_view text);
/// The text after its first `count` characters.
std::string_view drop_characters(std::string_view text, size_t count);

/// Without `characters`, these strip Unicode white space.
std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters = {});

/// A byte offset, or `npos`.
size_t find_text(std::string_view text, std::string_view wanted);

/// A negative `limit` is no limit.
List split(std::string_view text, std::string_view separator, int64_t limit);
List split_words(std::string_view text, int64_t limit);
List split_lines(std::string_view text, bool keep_ends);
std::string replace(std::string_view text, std::string_view old, std::string_view with, int64_t limit);
std::string reversed(std::string_view text);
std::string escape_html(std::string_view text);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,        ///< `str.title`: a word starts after anything but a letter
  kTitleFilter,  ///< Jinja's `title`: a word starts after a space, hyphen or opening bracket
};
std::string change_case(std::string_view text, Case wanted);

}  // namespace terrace::jinja
