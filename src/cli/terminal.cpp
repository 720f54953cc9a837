#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "text/unicode.h"

namespace terrace::cli {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr int kBarWidth = 20;

void write_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::atomic<bool> is_status_shown;

void erase_status() {
  if (is_status_shown.exchange(false)) write_error("\r\033[K");
}

std::string spell_controls(std::string_view text, std::string_view allowed) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    const std::string_view bytes = text.substr(0, character.size);
    // A broken character's code is negative, so it is spelled out too.
    const bool is_control = character.code < 0x20 || (character.code >= 0x7f && character.code < 0xa0);
    if (is_control && allowed.find(bytes.front()) == std::string_view::npos) {
      for (const char byte : bytes) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    } else {
      result += bytes;
    }
    text.remove_prefix(character.size);
  }
  return result;
}

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

void print(std::string_view text) {
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

void print_aside(std::string_view text) {
  if (!text.empty()) write_error(is_terminal(stderr) ? fmt::format("\033[2m{}\033[0m", text) : text);
}

void warn(std::string_view message) {
  erase_status();
  write_error(fmt::format("terrace: {}\n", harmless_line(message)));
}

std::string harmless(std::string_view text) { return spell_controls(text, "\t\n"); }
std::string harmless_line(std::string_view text) { return spell_controls(text, ""); }

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.2f} {}", size, kUnits[unit]);
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds, 1e9));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

void StatusLine::show(std::string_view text) {
  if (!enabled_ || (shown_ && since_shown_.seconds() < kRedrawSeconds)) return;
  // Wrapping is off for the line, or a narrow terminal would scroll at each redraw.
  write_error(fmt::format("\r\033[K\033[?7l{}\033[?7h", harmless_line(text)));
  is_status_shown = shown_ = true;
  since_shown_ = {};
}

void StatusLine::show_bar(std::string_view text, double share) {
  if (!enabled_) return;
  share = std::clamp(share, 0.0, 1.0);
  const std::string bar(static_cast<size_t>(share * kBarWidth), '=');
  show(fmt::format("[{:{}}] {:3}%  {}", bar, kBarWidth, static_cast<int>(share * 100), text));
}

void StatusLine::show_bar(std::string_view text, int64_t done, int64_t total) {
  show_bar(text, total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0);
}

void StatusLine::clear() {
  if (std::exchange(shown_, false)) erase_status();
}

}  // namespace terrace::cli
