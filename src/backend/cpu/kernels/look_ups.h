#pragma once

// The part of the vector layer that moves bytes and looks them up in tables.

#include "backend/cpu/kernels/lanes.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

struct WordsPair {
  Words low, high;
};

struct ByteTable {
  uint8_t bytes[16];
};

template <class Function>
constexpr ByteTable byte_table(Function function) {
  ByteTable table{};
  for (int n = 0; n < 16; ++n) table.bytes[n] = static_cast<uint8_t>(function(n));
  return table;
}

/// The bits of `set` where `mask` has ones, and elsewhere those of `clear`.
TERRACE_INLINE Words select(uint32_t mask, Words set, Words clear) {
#ifdef __AVX512VNNI__
  return as<Words>(_mm512_ternarylogic_epi32(as<Native>(set), as<Native>(clear), as<Native>(Words(mask)), 0xe4));
#else
#ifdef __AVX2__
  if (mask == 0xffff) return as<Words>(_mm256_blend_epi16(as<Native>(set), as<Native>(clear), 0xaa));
#endif
  return (set & mask) | (clear & ~mask);
#endif
}

/// Bits `first` to `first + count` of each byte. It overloads the helper in format/blocks.h.
TERRACE_INLINE Words byte_fields(Words words, int first, int count) {
#ifdef __GFNI__
  if (first != 0) {
    // A matrix of bits shifts and masks in one instruction. Its last byte makes the result's lowest bit.
    const uint64_t matrix = (0x0102040810204080 & ~uint64_t{0} << (64 - 8 * count)) << first;
    const Native repeated = Native{} + static_cast<int64_t>(matrix);
    return as<Words>(TERRACE_X86(gf2p8affine_epi64_epi8)(as<Native>(words), repeated, 0));
  }
#endif
  return words >> first & blocks::kEachByte * ((1U << count) - 1);
}

/// Byte k of each word takes the byte that byte k of `order` names.
TERRACE_INLINE Words pick_bytes(Words words, uint32_t order) {
#ifdef __AVX2__
  Unsigneds places{};
  TERRACE_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) places[lane] = order + lane % 4 * 4 * blocks::kEachByte;
#endif
#if defined(__AVX512VNNI__)
  return as<Words>(_mm512_shuffle_epi8(as<Native>(words), as<Native>(places)));
#elif defined(__AVX2__)
  return as<Words>(_mm256_shuffle_epi8(as<Native>(words), as<Native>(places)));
#else
  Words picked = 0U;
  for (int at = 0; at < 32; at += 8) picked |= (words >> static_cast<int>(8 * (order >> at & 3)) & 255) << at;
  return picked;
#endif
}

/// The same from the eight bytes of a pair, by two orders.
TERRACE_INLINE WordsPair shuffled_pair(WordsPair pair, uint32_t low_order, uint32_t high_order) {
  const auto pick = [&](uint32_t order) __attribute__((always_inline)) {
    const uint32_t from_high = (order >> 2 & blocks::kEachByte) * 255, within = order & 3 * blocks::kEachByte;
    return select(from_high, pick_bytes(pair.high, within), pick_bytes(pair.low, within));
  };
  return {pick(low_order), pick(high_order)};
}

/// Replaces each byte by the byte of the table that its low nibble names.
TERRACE_INLINE Words look_up(const ByteTable& table, Words indices) {
#if defined(__AVX512VNNI__)
  return as<Words>(_mm512_permutexvar_epi8(as<Native>(indices), repeat(load<__m128i>(table.bytes))));
#elif defined(__AVX2__)
  return as<Words>(_mm256_shuffle_epi8(repeat(load<__m128i>(table.bytes)), as<Native>(indices & 0x0f0f0f0fU)));
#else
  auto bytes = as<UnsignedBytes>(indices);
  for (int i = 0; i < kVectorBytes; ++i) bytes[i] = table.bytes[bytes[i] & 15];
  return as<Words>(bytes);
#endif
}

/// The bytes of each word take the bits that start at `first` plus 0, `near`, `far` and `near + far`. `near` is at most
/// 8. Bits from outside the word have any value.
TERRACE_INLINE Words spread(Words words, int first, int near, int far) {
#ifdef __AVX512VNNI__
  uint64_t starts = 0;
  TERRACE_UNROLL
  for (int k = 0; k < 8; ++k) starts |= uint64_t{(first + k % 2 * near + k / 2 % 2 * far + k / 4 * 32) & 63U} << 8 * k;
  return as<Words>(_mm512_multishift_epi64_epi8(_mm512_set1_epi64(static_cast<int64_t>(starts)), as<Native>(words)));
#else
  const auto down = [&](int count) { return count >= 0 ? words >> count : words << -count; };
  const Words halves = select(0xffff, down(first), down(first + far - 16));
  return select(0x00ff00ff, halves, halves << (8 - near));
#endif
}

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
