#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace terrace::cli {

/// The characters of standard input, which is a terminal.
class Keyboard {
 public:
  /// Whether a character, or the end of the input, comes within `wait`. A signal cuts the wait short.
  bool is_ready(std::chrono::milliseconds wait = {});

  /// Waits for a character. Bytes that are not UTF-8 give U+FFFD. None at the end of the input.
  std::optional<wchar_t> next();

 private:
  bool read_more();

  std::string unread_;
};

}  // namespace terrace::cli
