#pragma once

// The vector layer. Only it knows an instruction set: this file, look_ups.h, rows_in_place.h and the two ways to look
// up a codebook.
//
// The linker keeps one copy of each inline function, and a copy made here could hold instructions that the processor
// lacks. So kernels live in a namespace for each instruction set, and call nothing outside it but `TERRACE_INLINE`
// functions and the C library.

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/numbers.h"
#include "format/blocks.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

#if defined(__AVX512VNNI__)
inline constexpr char kName[] = "AVX-512";
inline constexpr int kLanes = 16, kRegisters = 32;
using Native = __m512i;
#define TERRACE_X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#ifdef __AVXVNNI__
inline constexpr char kName[] = "AVX-VNNI";
#else
inline constexpr char kName[] = "AVX2";
#endif
inline constexpr int kLanes = 8, kRegisters = 16;
using Native = __m256i;
#define TERRACE_X86(operation) _mm256_##operation
#else
inline constexpr char kName[] = "portable";
inline constexpr int kLanes = 4, kRegisters = 16;
#endif

// Unrolling a block's groups makes their shifts and offsets constant, which only fast kernels repay in build time.
#ifdef __AVX2__
#define TERRACE_UNROLL_GROUPS TERRACE_UNROLL
#else
#define TERRACE_UNROLL_GROUPS
#endif

inline constexpr int kVectorBytes = 4 * kLanes;

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Unsigneds = uint32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
using Bytes = int8_t __attribute__((vector_size(kVectorBytes)));
using UnsignedBytes = uint8_t __attribute__((vector_size(kVectorBytes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using SixteenBytes = int8_t __attribute__((vector_size(16)));

template <class To, class From>
TERRACE_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T>
TERRACE_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TERRACE_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

template <class Vector = Floats>
TERRACE_INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
TERRACE_INLINE void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

/// Up to `count` values, and then `padding`.
TERRACE_INLINE Floats load_some(const float* from, int count, Floats padding = Floats{}) {
  if (count >= kLanes) return load(from);
  Floats vector = padding;
  for (int lane = 0; lane < count; ++lane) vector[lane] = from[lane];
  return vector;
}

TERRACE_INLINE void store_some(float* to, Floats vector, int count) {
  if (count >= kLanes) return store(to, vector);
  for (int lane = 0; lane < count; ++lane) to[lane] = vector[lane];
}

TERRACE_INLINE Floats splat(float value) { return value - Floats{}; }
TERRACE_INLINE Floats to_floats(Ints integers) { return __builtin_convertvector(integers, Floats); }

/// Lane i takes lane i ^ `distance`.
template <class Vector>
TERRACE_INLINE Vector exchange(Vector vector, int distance) {
  Vector exchanged{};
  TERRACE_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) exchanged[lane] = vector[lane ^ distance];
  return exchanged;
}

/// The word type (see format/blocks.h) with a lane for each row of a tile.
struct Words {
  Unsigneds lanes;

  Words() = default;
  TERRACE_INLINE Words(Unsigneds vector) : lanes(vector) {}
  TERRACE_INLINE Words(uint32_t word) : lanes(Unsigneds{} + word) {}

  friend TERRACE_INLINE Words operator&(Words a, Words b) { return a.lanes & b.lanes; }
  friend TERRACE_INLINE Words operator|(Words a, Words b) { return a.lanes | b.lanes; }
  friend TERRACE_INLINE Words operator^(Words a, Words b) { return a.lanes ^ b.lanes; }
  friend TERRACE_INLINE Words operator+(Words a, Words b) { return a.lanes + b.lanes; }
  friend TERRACE_INLINE Words operator-(Words a, Words b) { return a.lanes - b.lanes; }
  friend TERRACE_INLINE Words operator*(Words a, Words b) { return a.lanes * b.lanes; }
  TERRACE_INLINE Words operator>>(int count) const { return lanes >> count; }
  TERRACE_INLINE Words operator<<(int count) const { return lanes << count; }
  TERRACE_INLINE void operator|=(Words other) { lanes |= other.lanes; }
};

#ifdef __AVX2__

TERRACE_INLINE Floats fma(Floats a, Floats b, Floats c) { return TERRACE_X86(fmadd_ps)(a, b, c); }

/// Keeps a running sum in its register: compilers otherwise gather a chain's terms first, and spill them.
template <class Vector>
TERRACE_INLINE Vector pinned(Vector sum) {
  asm("" : "+v"(sum));
  return sum;
}

#ifdef __AVX512VNNI__

TERRACE_INLINE Ints load_bytes(const uint8_t* from) { return as<Ints>(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
TERRACE_INLINE Floats from_f16(Halves halves) { return _mm512_cvtph_ps(as<__m256i>(halves)); }
TERRACE_INLINE Halves low_halves(Words words) { return __builtin_convertvector(words.lanes, Halves); }
TERRACE_INLINE SixteenBytes narrow(const Ints (&codes)[1]) { return __builtin_convertvector(codes[0], SixteenBytes); }
TERRACE_INLINE Native repeat(__m128i bytes) { return _mm512_broadcast_i32x4(bytes); }

#else

TERRACE_INLINE Ints load_bytes(const uint8_t* from) { return as<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
TERRACE_INLINE Floats from_f16(Halves halves) { return _mm256_cvtph_ps(as<__m128i>(halves)); }
TERRACE_INLINE Halves low_halves(Words words) {
  const auto low = as<Native>(words & 0xffff);
  return as<Halves>(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

TERRACE_INLINE SixteenBytes narrow(const Ints (&codes)[2]) {
  const Native shorts = _mm256_permute4x64_epi64(_mm256_packs_epi32(as<Native>(codes[0]), as<Native>(codes[1])), 0xd8);
  return as<SixteenBytes>(_mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}
TERRACE_INLINE Native repeat(__m128i bytes) { return _mm256_broadcastsi128_si256(bytes); }

#endif

TERRACE_INLINE Halves to_f16(Floats values) {
  return as<Halves>(TERRACE_X86(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT));
}

#else

template <class Vector, class Function>
TERRACE_INLINE Vector by_lane(Function function) {
  Vector vector{};
  for (int lane = 0; lane < kLanes; ++lane) vector[lane] = function(lane);
  return vector;
}

inline Floats fma(Floats a, Floats b, Floats c) {
  return by_lane<Floats>([&](int lane) { return __builtin_fmaf(a[lane], b[lane], c[lane]); });
}
inline Ints load_bytes(const uint8_t* from) {
  return by_lane<Ints>([&](int lane) { return from[lane]; });
}
inline Floats from_f16(Halves halves) {
  return by_lane<Floats>([&](int lane) { return float_from_f16(halves[lane]); });
}
inline Halves to_f16(Floats values) {
  return by_lane<Halves>([&](int lane) { return f16_from_float(values[lane]); });
}
inline Halves low_halves(Words words) { return __builtin_convertvector(words.lanes, Halves); }

template <class Vector>
Vector pinned(Vector sum) {
  return sum;
}

inline SixteenBytes narrow(const Ints (&codes)[4]) {
  SixteenBytes bytes{};
  for (int i = 0; i < 16; ++i) bytes[i] = static_cast<int8_t>(codes[i / 4][i % 4]);
  return bytes;
}

#endif

/// Sums, in each lane, the products of a word's unsigned bytes, none above `kLargest`, and another's signed bytes, none
/// below -127. Where `kLargest` is above `kLargestUnsigned`, the first word's bytes are signed too.
template <int kLargest>
class ByteProducts {
 public:
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr int kLargestUnsigned = 255;
  static constexpr int kWords = 8;  ///< how many words may be added before `total` is taken

  TERRACE_INLINE void add(Words weights, Words inputs) {
#ifdef __AVX512VNNI__
    sums_ = _mm512_dpbusd_epi32(sums_, as<Native>(weights), as<Native>(inputs));
#else
    sums_ = _mm256_dpbusd_avx_epi32(sums_, as<Native>(weights), as<Native>(inputs));
#endif
  }
  TERRACE_INLINE Ints total() const { return as<Ints>(sums_); }

 private:
  Native sums_{};
#elif defined(__AVX2__)
  // Products are summed in 16 bits for as long as they cannot overflow.
  static constexpr int kLargestUnsigned = 128;
  static constexpr int kWords = kLargest <= 16 ? 8 : kLargest <= 32 ? 4 : kLargest <= 64 ? 2 : 1;

  TERRACE_INLINE void add(Words weights, Words inputs) {
    const auto w = as<Native>(weights), x = as<Native>(inputs);
    const Native pairs = kLargest <= kLargestUnsigned
                             ? _mm256_maddubs_epi16(w, x)
                             : _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
    sums_ = pinned(sums_ + as<Shorts>(pairs));
  }
  TERRACE_INLINE Ints total() const { return as<Ints>(_mm256_madd_epi16(as<Native>(sums_), _mm256_set1_epi16(1))); }

 private:
  Shorts sums_{};
#else
  static constexpr int kLargestUnsigned = 127;
  static constexpr int kWords = 8;

  void add(Words weights, Words inputs) {
    const auto w = as<Shorts>(weights), x = as<Shorts>(inputs);
    const auto pairs = as<Ints>((w << 8 >> 8) * (x << 8 >> 8) + (w >> 8) * (x >> 8));
    sums_ += (pairs << 16 >> 16) + (pairs >> 16);
  }
  Ints total() const { return sums_; }

 private:
  Ints sums_{};
#endif
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
