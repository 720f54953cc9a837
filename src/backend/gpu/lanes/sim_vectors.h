#pragma once

// The arithmetic in which simulated kernels spend their time, on the host's vector instructions.

#include <cstdint>

#include "backend/gpu/lanes/fibers.h"
#include "base/numbers.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace terrace::gpu::lanes::vectors {

using Eight = float __attribute__((vector_size(32)));

#ifdef __F16C__
TERRACE_INLINE Eight widen(const void* halves) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(halves)));
}

TERRACE_INLINE __m128i in_vector(uint32_t word) { return _mm_cvtsi32_si128(static_cast<int>(word)); }

TERRACE_INLINE float dot_of_halves(uint32_t a, uint32_t b) {
  const __m128 products = _mm_cvtph_ps(in_vector(a)) * _mm_cvtph_ps(in_vector(b));
  return products[0] + products[1];
}

TERRACE_INLINE int dot_of_bytes(uint32_t a, uint32_t b) {
  const __m128i pairs = _mm_madd_epi16(_mm_cvtepi8_epi16(in_vector(a)), _mm_cvtepi8_epi16(in_vector(b)));
  return _mm_cvtsi128_si32(pairs) + _mm_extract_epi32(pairs, 1);
}
#else
inline Eight widen(const void* halves) {
  Eight values;
  for (int i = 0; i < 8; ++i) values[i] = fibers::widen_f16(static_cast<const uint16_t*>(halves)[i]);
  return values;
}

inline float dot_of_halves(uint32_t a, uint32_t b) {
  return fibers::widen_f16(a) * fibers::widen_f16(b) + fibers::widen_f16(a >> 16) * fibers::widen_f16(b >> 16);
}

inline int dot_of_bytes(uint32_t a, uint32_t b) {
  const auto product = [=](int at) { return static_cast<int8_t>(a >> at) * static_cast<int8_t>(b >> at); };
  return product(0) + product(8) + product(16) + product(24);
}
#endif

/// Element i is the sum of `term(i)`'s elements, by the same tree for every i.
template <class Term>
TERRACE_INLINE Eight sum_each(Term term) {
  const auto pairs = [](Eight a, Eight b) {
    return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
  };
  const Eight low = pairs(pairs(term(0), term(1)), pairs(term(2), term(3)));
  const Eight high = pairs(pairs(term(4), term(5)), pairs(term(6), term(7)));
  return __builtin_shufflevector(low, high, 0, 1, 2, 3, 8, 9, 10, 11) +
         __builtin_shufflevector(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
}

}  // namespace terrace::gpu::lanes::vectors
