#pragma once

// Codebook codes with AVX-512. A permutation looks up 64 bytes among 64, which is so fast that trying every 64 in turn
// beats loading the entries. Each value stays a rank and a sign until one last look-up makes it a code.

#include "backend/cpu/kernels/codebook_entries.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

inline constexpr InputForm kCodebookForm = InputForm::strided_codes;

/// Looks up each byte's number in a table of `kEntries` bytes.
template <int kEntries>
TERRACE_INLINE Native permute_through(const uint8_t* table, WordsPair numbers) {
  const auto has_bit = [](Words bytes, uint32_t bit) {
    return _mm512_test_epi8_mask(as<Native>(bytes), as<Native>(Words(bit * blocks::kEachByte)));
  };
  if constexpr (kEntries > 256) {
    return _mm512_mask_blend_epi8(has_bit(numbers.high, kEntries / 512), permute_through<kEntries / 2>(table, numbers),
                                  permute_through<kEntries / 2>(table + kEntries / 2, numbers));
  } else {
    const auto low = as<Native>(numbers.low);
    const __mmask64 odd = has_bit(numbers.low, 64), upper = _mm512_movepi8_mask(low);
    Native found = _mm512_permutexvar_epi8(low, load<Native>(table));
    found = _mm512_mask_permutexvar_epi8(found, odd, low, load<Native>(table + 64));
    found = _mm512_mask_permutexvar_epi8(found, upper, low, load<Native>(table + 128));
    return _mm512_mask_permutexvar_epi8(found, _kand_mask64(odd, upper), low, load<Native>(table + 192));
  }
}

template <class Type>
class CodebookCodes {
 public:
  TERRACE_INLINE explicit CodebookCodes(const TiledBlock<Type>& /*block*/) {}

  TERRACE_INLINE void set(GroupWeights& group, const TiledBlock<Type>& block, int g) const {
    const Words signs = Entries<Type>::signs(block, g);
    if constexpr (has_octet_codebook(Type::kType)) {
      const WordsPair halves = shuffled_pair(ranks_of(block, g), 0x05010400, 0x07030602);
      set_half(group, 0, {halves.low << 1, halves.low >> 1}, signs);
      set_half(group, 1, {halves.high << 1, halves.high >> 1}, signs);
    } else {
      set_half(group, 0, ranks_of(block, 2 * g), signs);
      set_half(group, 1, ranks_of(block, 2 * g + 1), signs);
    }
  }

 private:
  /// The two planes' bytes for a quad.
  static TERRACE_INLINE WordsPair ranks_of(const TiledBlock<Type>& block, int q) {
    constexpr int kEntries = Entries<Type>::kCount;
    WordsPair numbers{};
    if constexpr (kEntries == 256) {
      numbers.low = block.u32(Entries<Type>::numbers_at(q));
    } else {
      numbers = Entries<Type>::numbers(block, q);
    }
    return {as<Words>(permute_through<kEntries>(block.codebook->planes[0], numbers)),
            as<Words>(permute_through<kEntries>(block.codebook->planes[1], numbers))};
  }

  static constexpr int lifted_code(int rank, bool negative) {
    if (is_ternary(Type::kType)) return 8 * rank + (negative ? 0 : 2);
    const int magnitude = Type::kType == TensorType::IQ3_S     ? 2 * rank + 1
                          : Type::kType == TensorType::IQ3_XXS ? (rank == 7 ? 62 : 8 * rank + 4)
                                                               : (rank == 0 ? 8 : 18 * rank + 7);
    return kLift<Type> + (negative ? -magnitude : magnitude);
  }

  /// Each byte stands for four consecutive values. `ranks.low` has the first two, one ending at bit 2 and one starting
  /// at bit 5, and `ranks.high` the others.
  static TERRACE_INLINE void set_half(GroupWeights& group, int half, WordsPair ranks, Words signs) {
    constexpr int kRankBits = has_octet_codebook(Type::kType) ? 2 : 3;
    static constexpr ByteTable kEven = byte_table([](int n) { return lifted_code(n % 8 >> (3 - kRankBits), n >= 8); });
    static constexpr ByteTable kOdd =
        byte_table([](int n) { return lifted_code(n / 2 % (1 << kRankBits), n % 2 == 1); });
    // With the signs between the ranks, each nibble is a value.
    const Words first = select(0x18181818, spread(signs, 16 * half - 3, 4, 8), ranks.low);
    const Words second = select(0x18181818, spread(signs, 16 * half - 1, 4, 8), ranks.high);
    group.codes[4 * half] = look_up(kEven, first);
    group.codes[4 * half + 1] = look_up(kOdd, first >> 4);
    group.codes[4 * half + 2] = look_up(kEven, second);
    group.codes[4 * half + 3] = look_up(kOdd, second >> 4);
  }
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
