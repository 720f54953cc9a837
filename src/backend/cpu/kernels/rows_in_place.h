#pragma once

// The part of the vector layer that reads across rows as a file stores them.

#include "backend/cpu/kernels/lanes.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

#ifdef __AVX2__

/// `kLanes` rows that lie `stride` apart, each of 16 bytes or more.
class RowsInPlace {
 public:
  TERRACE_INLINE RowsInPlace(const std::byte* first, int64_t stride)
      : rows_{opaque(first), opaque(first + stride), opaque(first + 2 * stride), opaque(first + 3 * stride)},
        four_rows_(opaque(4 * stride)),
        twelve_rows_(opaque(12 * stride)) {}

  /// `words[w]` gets word w of each row, counted from byte `at`.
  TERRACE_INLINE void load_transposed(int at, Words (&words)[4]) const {
    const Native a = quarters(0, at), b = quarters(1, at), c = quarters(2, at), d = quarters(3, at);
    const Native ab_low = TERRACE_X86(unpacklo_epi32)(a, b), ab_high = TERRACE_X86(unpackhi_epi32)(a, b);
    const Native cd_low = TERRACE_X86(unpacklo_epi32)(c, d), cd_high = TERRACE_X86(unpackhi_epi32)(c, d);
    words[0] = as<Words>(TERRACE_X86(unpacklo_epi64)(ab_low, cd_low));
    words[1] = as<Words>(TERRACE_X86(unpackhi_epi64)(ab_low, cd_low));
    words[2] = as<Words>(TERRACE_X86(unpacklo_epi64)(ab_high, cd_high));
    words[3] = as<Words>(TERRACE_X86(unpackhi_epi64)(ab_high, cd_high));
  }

  /// Each row's first two bytes.
  TERRACE_INLINE Halves first_halves() const {
#ifdef __AVX512VNNI__
    return as<Halves>(_mm256_set_m128i(eight_halves(8), eight_halves(0)));
#else
    return as<Halves>(eight_halves(0));
#endif
  }

 private:
  /// Otherwise compilers keep a pointer for each row through a loop, and spill them.
  template <class T>
  static TERRACE_INLINE T opaque(T value) {
    asm("" : "+r"(value));
    return value;
  }

  TERRACE_INLINE __m128i sixteen_bytes(int row, int at) const {
    return load<__m128i>(rows_[row % 4] + (row >= 12 ? twelve_rows_ : row / 4 * four_rows_) + at);
  }

  /// Sixteen bytes from every fourth row.
  TERRACE_INLINE Native quarters(int row, int at) const {
#ifdef __AVX512VNNI__
    Native all = _mm512_castsi128_si512(sixteen_bytes(row, at));
    all = _mm512_mask_broadcast_i32x4(all, 0x00f0, sixteen_bytes(row + 4, at));
    all = _mm512_mask_broadcast_i32x4(all, 0x0f00, sixteen_bytes(row + 8, at));
    return _mm512_mask_broadcast_i32x4(all, 0xf000, sixteen_bytes(row + 12, at));
#else
    return _mm256_set_m128i(sixteen_bytes(row + 4, at), sixteen_bytes(row, at));
#endif
  }

  /// Each load starts so far back, in the row before, that it needs no shuffle.
  TERRACE_INLINE __m128i eight_halves(int first) const {
    const auto one = [&](int i) __attribute__((always_inline)) { return sixteen_bytes(first + i, -2 * i); };
    const auto four = [&](int i) __attribute__((always_inline)) {
      return _mm_blend_epi16(_mm_blend_epi16(_mm_blend_epi16(one(i), one(i + 1), 0x22), one(i + 2), 0x44), one(i + 3),
                             0x88);
    };
    return _mm_blend_epi32(four(0), four(4), 0xc);
  }

  const std::byte* rows_[4];
  int64_t four_rows_, twelve_rows_;
};

#else

class RowsInPlace {
 public:
  RowsInPlace(const std::byte* first, int64_t stride) : first_(first), stride_(stride) {}

  void load_transposed(int at, Words (&words)[4]) const {
    for (int w = 0; w < 4; ++w)
      words[w] = by_lane<Unsigneds>([&](int lane) { return load<uint32_t>(first_ + lane * stride_ + at + 4 * w); });
  }

  Halves first_halves() const {
    return by_lane<Halves>([&](int lane) { return load<uint16_t>(first_ + lane * stride_); });
  }

 private:
  const std::byte* first_;
  int64_t stride_;
};

#endif

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
