#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace terrace {

/// Turns tokens' bytes into whole UTF-8 characters: `stream.push(tokenizer.printed(token))`.
/// Bytes that cannot be part of a character become U+FFFD, as in Python's `decode(errors="replace")`.
class Utf8Stream {
 public:
  /// The characters that these bytes complete.
  std::string push(std::string_view bytes);
  /// Ends the stream: U+FFFD if it stopped inside a character.
  std::string finish();

 private:
  std::string pending_;
};

/// Whole text, mended as by a `Utf8Stream`.
std::string as_utf8(std::string_view bytes);

/// Ends a stream of text before the first stop string to be completed (the longest, of several that end together).
/// What it lets through, joined, does not depend on where the stream was cut. Time is linear in the text.
class StopStrings {
 public:
  /// Empty strings are ignored.
  explicit StopStrings(const std::vector<std::string>& stops);

  /// The text that can no longer be part of a stop string; nothing once `stopped`.
  std::string push(std::string_view text);
  /// Ends the stream: the text held back for a stop string that never came.
  std::string finish();

  bool stopped() const { return matched_.has_value(); }
  const std::optional<std::string>& matched() const { return matched_; }

 private:
  struct Search {
    std::string text;
    std::vector<size_t> borders;  ///< Knuth-Morris-Pratt: the longest proper border of each prefix
    size_t progress = 0;

    void advance(char byte);
  };

  std::vector<Search> searches_;
  std::string held_;
  std::optional<std::string> matched_;
};

}  // namespace terrace
