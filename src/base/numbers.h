#pragma once

// Number formats and small arithmetic, for host code and GPU kernels alike.

#include <cstdint>

#if defined(__CUDACC__) || defined(__HIP__)
#define TERRACE_INLINE __attribute__((host)) __attribute__((device)) inline __attribute__((always_inline))
#else
#define TERRACE_INLINE inline __attribute__((always_inline))
#endif

#if defined(__CUDACC__) || defined(__clang__)
#define TERRACE_UNROLL _Pragma("unroll")
#else
#define TERRACE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace terrace {

template <class T>
TERRACE_INLINE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
TERRACE_INLINE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// An empty `whole` counts as 1.
TERRACE_INLINE constexpr double share_of(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole > 1 ? whole : 1);
}

/// `count` bits of `word`, from bit `first` up.
TERRACE_INLINE constexpr uint32_t bits(uint32_t word, int first, int count) {
  return word >> first & ((1U << count) - 1);
}

TERRACE_INLINE float float_from_bits(uint32_t word) { return __builtin_bit_cast(float, word); }
TERRACE_INLINE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }

TERRACE_INLINE float float_from_bf16(uint32_t half) { return float_from_bits(half << 16); }

TERRACE_INLINE float float_from_f16(uint32_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7fffU;
  if (magnitude < 0x400U) return float_from_bits(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
  return float_from_bits(sign | ((magnitude << 13) + (magnitude < 0x7c00U ? 0x38000000U : 0x70000000U)));
}

/// Rounds to nearest, ties to even.
TERRACE_INLINE uint16_t f16_from_float(float value) {
  const uint32_t sign = bits_of(value) >> 16 & 0x8000U;
  const uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  if (magnitude >= 0x47800000U) return sign | (magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U);
  // Adding 0.5 leaves a subnormal's rounded digits at the bottom of the mantissa.
  if (magnitude < 0x38800000U) return sign | (bits_of(float_from_bits(magnitude) + 0.5F) - 0x3f000000U);
  return sign | (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1)) >> 13;
}

}  // namespace terrace
