#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "base/stopwatch.h"

namespace terrace::cli {

bool is_terminal(std::FILE* stream);

/// Writes a result to standard output at once. Fails if it cannot.
void print(std::string_view text);
/// Writes to standard error, dimmed on a terminal.
void print_aside(std::string_view text);
/// Writes "terrace: MESSAGE" to standard error, as one line whatever the message holds.
void warn(std::string_view message);

/// `text` with each control character but tab and line feed spelled out, so that it cannot steer a terminal.
std::string harmless(std::string_view text);
/// The same, with tab and line feed spelled out too.
std::string harmless_line(std::string_view text);

inline constexpr std::string_view kWhiteSpace = " \t\r\n";
inline std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

/// Such as "1.50 GiB".
std::string format_bytes(int64_t bytes);
/// Such as "12 s", "3 min 20 s" or "1 h 5 min".
std::string format_duration(double seconds);

/// A line of progress on standard error that rewrites itself and leaves no trace. Shown only on a terminal.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { clear(); }

  bool is_enabled() const { return enabled_; }

  /// Calls that come faster than the eye can follow are skipped.
  void show(std::string_view text);
  void show_bar(std::string_view text, double share);
  void show_bar(std::string_view text, int64_t done, int64_t total);
  void clear();

 private:
  bool enabled_ = is_terminal(stderr);
  bool shown_ = false;
  Stopwatch since_shown_;
};

}  // namespace terrace::cli
