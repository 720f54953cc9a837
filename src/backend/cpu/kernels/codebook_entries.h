#pragma once

// Where the IQ1, IQ2 and IQ3 types keep the numbers of their codebook entries, and their signs. The traits in
// format/blocks.h take an entry at a time, and give only the scales here. These take four entries at once.

#include "backend/cpu/kernels/tiles.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

// Overloads that leave the traits' codes unset.
template <class Type>
TERRACE_INLINE void set_octet(GroupWeights&, int, const TiledBlock<Type>&, Words, Words, Words) {}
template <class Type>
TERRACE_INLINE void set_ternary_octet(GroupWeights&, int, const TiledBlock<Type>&, Words, Words) {}

/// Seven sign bits in each byte get an eighth that makes their count even.
TERRACE_INLINE Words with_parity(Words signs) {
  static constexpr ByteTable kOdd = byte_table([](int n) { return (0x6996 >> n & 1) << 7; });
  return signs ^ look_up(kOdd, signs ^ signs >> 4);
}

/// Four fields of `width` bits, one to a byte, below bits of any value.
TERRACE_INLINE Words four_fields(Words word, int first, int width) { return spread(word, first, width, 2 * width); }

/// A quad is four consecutive entries: a group of an octet codebook, or else half a group.
///
///   numbers(block, q)  the low bytes of quad q's numbers, and their high bytes with any surplus bits
///   signs(block, g)    a bit for each value of group g. The sign of an IQ1 value is that of its shift
///   numbers_at(q)      with 256 entries, in place of the first: the word of the block that holds the numbers
template <class Type>
struct Entries;

template <>
struct Entries<blocks::IQ1_S> {
  using Block = TiledBlock<blocks::IQ1_S>;
  static constexpr int kCount = 2048;

  static TERRACE_INLINE WordsPair numbers(const Block& block, int q) {
    return {block.u32(2 + 4 * q), four_fields(block.u32(34 + q / 2 * 4), q % 2 * 16, 3)};
  }
  static TERRACE_INLINE Words signs(const Block& block, int g) {
    return as<Words>(as<Ints>(block.u32(34 + g / 2 * 4) << (g % 2 == 0 ? 16 : 0)) >> 31);
  }
};

template <>
struct Entries<blocks::IQ1_M> {
  using Block = TiledBlock<blocks::IQ1_M>;
  static constexpr int kCount = 2048;

  static TERRACE_INLINE WordsPair numbers(const Block& block, int q) {
    return {block.u32(4 * q), four_fields(block.u32(32 + q / 2 * 4), q % 2 * 16, 4)};
  }
  static TERRACE_INLINE Words signs(const Block& block, int g) {
    static constexpr ByteTable kBelow = byte_table([](int n) { return n >= 8 ? 255 : 0; });
    return look_up(kBelow, numbers(block, g).high);
  }
};

template <>
struct Entries<blocks::IQ2_XXS> {
  using Block = TiledBlock<blocks::IQ2_XXS>;
  static constexpr int kCount = 256;

  static TERRACE_INLINE int numbers_at(int q) { return 2 + 8 * q; }
  static TERRACE_INLINE Words signs(const Block& block, int g) {
    return with_parity(four_fields(block.u32(6 + 8 * g), 0, 7));
  }
};

template <>
struct Entries<blocks::IQ2_XS> {
  using Block = TiledBlock<blocks::IQ2_XS>;
  static constexpr int kCount = 512;

  static TERRACE_INLINE WordsPair numbers(const Block& block, int q) {
    return shuffled_pair({block.u32(2 + 8 * q), block.u32(6 + 8 * q)}, 0x06040200, 0x07050301);
  }
  static TERRACE_INLINE Words signs(const Block& block, int g) { return with_parity(numbers(block, g).high >> 1); }
};

template <>
struct Entries<blocks::IQ2_S> {
  using Block = TiledBlock<blocks::IQ2_S>;
  static constexpr int kCount = 1024;

  static TERRACE_INLINE WordsPair numbers(const Block& block, int q) {
    return {block.u32(2 + 4 * q), four_fields(block.u32(66 + q / 4 * 4), q % 4 * 8, 2)};
  }
  static TERRACE_INLINE Words signs(const Block& block, int g) { return block.u32(34 + 4 * g); }
};

template <>
struct Entries<blocks::IQ3_XXS> {
  using Block = TiledBlock<blocks::IQ3_XXS>;
  static constexpr int kCount = 256;

  static TERRACE_INLINE int numbers_at(int q) { return 2 + 4 * q; }
  static TERRACE_INLINE Words signs(const Block& block, int g) {
    return with_parity(four_fields(block.u32(66 + 4 * g), 0, 7));
  }
};

template <>
struct Entries<blocks::IQ3_S> {
  using Block = TiledBlock<blocks::IQ3_S>;
  static constexpr int kCount = 512;

  static TERRACE_INLINE WordsPair numbers(const Block& block, int q) {
    return {block.u32(2 + 4 * q), four_fields(block.u32(66 + q / 8 * 4), q % 8 * 4, 1)};
  }
  static TERRACE_INLINE Words signs(const Block& block, int g) { return block.u32(74 + 4 * g); }
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
