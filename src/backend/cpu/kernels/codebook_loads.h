#pragma once

// Codebook codes without byte permutations: each entry is loaded by itself. A gather instruction would be no faster on
// AMD's cores, and far slower on Intel's patched ones.

#include "backend/cpu/kernels/codebook_entries.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

inline constexpr InputForm kCodebookForm = InputForm::codes;

#ifdef __AVX2__

/// Lane i takes word `number(i)` of the table.
template <class Number>
TERRACE_INLINE Words load_words(const uint32_t* table, Number number) {
  // Broadcasts and blends, since inserting has a single port on Intel's cores.
  const auto one = [&](int lane) __attribute__((always_inline)) { return as<Native>(Words(table[number(lane)])); };
  const auto two = [&](int i) __attribute__((always_inline)) { return _mm256_blend_epi32(one(i), one(i + 1), 0xaa); };
  const auto four = [&](int i) __attribute__((always_inline)) { return _mm256_blend_epi32(two(i), two(i + 2), 0xcc); };
  return as<Words>(_mm256_blend_epi32(four(0), four(4), 0xf0));
}

/// The same for pairs of words.
template <class Number>
TERRACE_INLINE WordsPair load_pairs(const uint32_t* table, Number number) {
  const auto* pairs = reinterpret_cast<const __m64*>(table);
  const auto two = [&](int first) __attribute__((always_inline)) {
    return _mm_loadh_pi(_mm_castsi128_ps(_mm_loadu_si64(pairs + number(first))), pairs + number(first + 1));
  };
  const __m256 a = _mm256_set_m128(two(4), two(0)), b = _mm256_set_m128(two(6), two(2));
  return {as<Words>(_mm256_shuffle_ps(a, b, 0x88)), as<Words>(_mm256_shuffle_ps(a, b, 0xdd))};
}

/// Negates the bytes of `values` where those of `signs` are negative. No sign is zero.
TERRACE_INLINE Bytes with_signs_of(Words values, Words signs) {
  return as<Bytes>(_mm256_sign_epi8(as<Native>(values), as<Native>(signs)));
}

/// Makes shorts of low and high bytes. Of each four lanes, the first two come out in `low` and the others in `high`.
TERRACE_INLINE WordsPair zipped(Words low, Words high) {
  return {as<Words>(_mm256_unpacklo_epi8(as<Native>(low), as<Native>(high))),
          as<Words>(_mm256_unpackhi_epi8(as<Native>(low), as<Native>(high)))};
}

#else

template <class Number>
Words load_words(const uint32_t* table, Number number) {
  return by_lane<Unsigneds>([&](int lane) { return table[number(lane)]; });
}

template <class Number>
WordsPair load_pairs(const uint32_t* table, Number number) {
  const auto twice = [&](int lane) { return 2 * number(lane); };
  return {load_words(table, twice), load_words(table + 1, twice)};
}

inline Bytes with_signs_of(Words values, Words signs) {
  return as<Bytes>(signs) < 0 ? -as<Bytes>(values) : as<Bytes>(values);
}

inline WordsPair zipped(Words low, Words high) {
  const auto a = as<Bytes>(low), b = as<Bytes>(high);
  return {as<Words>(__builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)),
          as<Words>(__builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31))};
}

#endif

/// The entries' numbers in a block, in memory, from where they are cheaper to read than from registers.
template <class Type, int kEntries = Entries<Type>::kCount>
class EntryNumbers {
 public:
  /// A load waits long for a vector that was just stored, so all are stored before the first is wanted.
  TERRACE_INLINE explicit EntryNumbers(const TiledBlock<Type>& block) {
    TERRACE_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const WordsPair bytes = Entries<Type>::numbers(block, q);
      const WordsPair shorts = zipped(bytes.low, bytes.high & (kEntries / 256 - 1) * blocks::kEachByte);
      store(numbers_[q][0], shorts.low.lanes);
      store(numbers_[q][1], shorts.high.lanes);
    }
    asm("" : "+m"(numbers_));
  }

  TERRACE_INLINE size_t operator()(int q, int entry, int lane) const {
    return numbers_[q][lane / 2 % 2][lane / 4 * 8 + lane % 2 * 4 + entry];
  }

 private:
  static constexpr int kQuads = has_octet_codebook(Type::kType) ? 8 : 16;

  alignas(kVectorBytes) uint16_t numbers_[kQuads][2][2 * kLanes];
};

template <class Type>
class EntryNumbers<Type, 256> {
 public:
  TERRACE_INLINE explicit EntryNumbers(const TiledBlock<Type>& block) : block_(block) {}

  TERRACE_INLINE size_t operator()(int q, int entry, int lane) const {
    return static_cast<size_t>(block_.word_at(Entries<Type>::numbers_at(q))[4 * lane + entry]);
  }

 private:
  TiledBlock<Type> block_;
};

template <class Type>
class CodebookCodes {
 public:
  TERRACE_INLINE explicit CodebookCodes(const TiledBlock<Type>& block) : numbers_(block) {}

  TERRACE_INLINE void set(GroupWeights& group, const TiledBlock<Type>& block, int g) const {
    const uint32_t* table = block.codebook->words;
    const Words signs = Entries<Type>::signs(block, g);
    TERRACE_UNROLL
    for (int octet = 0; octet < 4; ++octet) {
      const auto number = [&](int q, int entry) __attribute__((always_inline)) {
        return [ this, q, entry ](int lane) __attribute__((always_inline)) { return numbers_(q, entry, lane); };
      };
      const int q = 2 * g + octet / 2, entry = octet % 2 * 2;
      const WordsPair values = has_octet_codebook(Type::kType) ? load_pairs(table, number(g, octet))
                                                               : WordsPair{load_words(table, number(q, entry)),
                                                                           load_words(table, number(q, entry + 1))};
      const Words own_signs = pick_bytes(signs, octet * blocks::kEachByte);
      group.codes[2 * octet] = codes_of(values.low, own_signs, 0x08040201, 0x787c7e7f);
      group.codes[2 * octet + 1] = codes_of(values.high, own_signs, 0x80402010, 0x01406070);
    }
  }

 private:
  /// Each byte's sign is the bit that `bits` has there. Adding `carries` takes it to the top, and leaves no byte zero.
  static TERRACE_INLINE Words codes_of(Words values, Words signs, uint32_t bits, uint32_t carries) {
    if (is_ternary(Type::kType)) return values ^ (signs & 2 * blocks::kEachByte);
    return as<Words>(with_signs_of(values, (signs & bits) + carries) + static_cast<int8_t>(kLift<Type>));
  }

  EntryNumbers<Type> numbers_;
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
