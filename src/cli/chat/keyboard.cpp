#include "cli/chat/keyboard.h"

#include <poll.h>
#include <unistd.h>

#include <array>

#include "text/unicode.h"

namespace terrace::cli {

bool Keyboard::is_ready(std::chrono::milliseconds wait) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  return !unread_.empty() || poll(&input, 1, static_cast<int>(wait.count())) > 0;
}

bool Keyboard::read_more() {
  std::array<char, 256> bytes{};
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  if (count > 0) unread_.append(bytes.data(), count);
  return count > 0;
}

std::optional<wchar_t> Keyboard::next() {
  while (unread_.empty() || first_character(unread_).cut_short) {
    if (!read_more()) return std::nullopt;
  }
  const Character character = first_character(unread_);
  unread_.erase(0, character.size);
  return character.valid() ? character.code : L'\ufffd';
}

}  // namespace terrace::cli
