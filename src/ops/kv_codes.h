#pragma once

// The rounding of `KvType::int8`, which is the same on every device.
//
// A head's key, normalised and turned, and its value are each cut in groups of 32, and saturate at ±65024. A group's
// step s is the least f16 for which 127 s reaches its largest magnitude, or NaN if it has one. An element x is cached
// as the code c, the integer nearest to x times the fp32 1 / s, with ties to even. It is read as c * s, rounded to f16.

#include "ops/exact.h"

namespace terrace::kv_codes {

inline constexpr int kGroup = 32;
/// 127 steps of 512. With a larger step the largest code would read as infinite.
inline constexpr float kLargest = 65024;
/// A code is stored with this added.
inline constexpr int kBias = 128;

/// A line is one head of one token: its codes, and then its steps, padded to 16 bytes.
TERRACE_INLINE constexpr int line_bytes(int size) { return size + round_up(2 * size / kGroup, 16); }

/// NaN stays NaN.
TERRACE_INLINE float saturate(float x) { return x < -kLargest ? -kLargest : x > kLargest ? +kLargest : x; }

TERRACE_INLINE uint16_t step(float largest) {
  const uint16_t nearest = f16_from_float(largest * (1.0F / 127));
  return 127 * float_from_f16(nearest) < largest ? nearest + 1 : nearest;
}

TERRACE_INLINE float inverse(uint16_t step) { return step == 0 ? 0 : 1 / float_from_f16(step); }

TERRACE_INLINE uint8_t code(float x, float inverse) { return exact::code(x, inverse) + kBias; }

}  // namespace terrace::kv_codes
