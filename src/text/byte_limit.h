#pragma once

#include <algorithm>
#include <cstddef>

namespace terrace {

/// The longest text worth encoding for a room of `tokens`. Real text has about four bytes in a token, and one that is
/// far too long would hold a thread for seconds.
inline size_t most_text_bytes(int tokens) {
  constexpr size_t kBytesPerToken = 32, kAlwaysTaken = 1U << 20;
  return std::max(kAlwaysTaken, kBytesPerToken * tokens);
}

}  // namespace terrace
