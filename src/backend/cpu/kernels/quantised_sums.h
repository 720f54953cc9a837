#pragma once

// The arithmetic of ops/exact.h for quantised weights, with a lane for each row.

#ifdef __AVX512VNNI__
#include "backend/cpu/kernels/codebook_permutations.h"
#else
#include "backend/cpu/kernels/codebook_loads.h"
#endif
#include "ops/exact.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

/// All that the sums need to know of a type. Types with one scheme share their code.
struct Scheme {
  int largest;  ///< no code is above this
  int bias;
  bool split_scale, has_offset;
};

/// An instruction that takes whole bytes gains nothing from narrow codes.
template <class Type>
inline constexpr Scheme kSchemeOf{ByteProducts<255>::kLargestUnsigned == 255 ? 255 : kCodeSpan<Type>,
                                  Type::kBias + kLift<Type>, Type::kSplitScale, Type::kHasOffset};

/// Unpacks the groups of a block, with their codes lifted.
template <class Type>
struct Unpacker {
  TERRACE_INLINE GroupWeights operator()(int g) const {
    GroupWeights group = Type::unpack(block, g);
    // Other signed codes come from tables, which hold them lifted.
    if constexpr (Type::kType == TensorType::Q8_0) {
      TERRACE_UNROLL
      for (int w = 0; w < 8; ++w) group.codes[w] = group.codes[w] ^ kLift<Type> * blocks::kEachByte;
    }
    return group;
  }

  TiledBlock<Type> block;
};

template <class Type>
requires(has_codebook(Type::kType)) struct Unpacker<Type> {
  TERRACE_INLINE GroupWeights operator()(int g) const {
    GroupWeights group = Type::unpack(block, g);
    codes.set(group, block, g);
    return group;
  }

  TiledBlock<Type> block;
  CodebookCodes<Type> codes{block};
};

/// Adds one group to the sums of each tile with each input.
template <Scheme kScheme, int kTiles, int kInputs>
TERRACE_INLINE void add_group(const GroupWeights (&weights)[kTiles], const InputGroup* const (&inputs)[kInputs], int g,
                              Floats (&sums)[kInputs][kTiles]) {
  constexpr int kParts = kScheme.split_scale ? 2 : 1, kPartWords = 8 / kParts, kPairs = kInputs * kTiles;
  using Products = ByteProducts<kScheme.largest>;
  constexpr int kRun = Products::kWords < kPartWords ? Products::kWords : kPartWords;
  const auto code_sum = [&](int i, int part) {
    return splat(kParts == 2 ? inputs[i][g].half_sums[part] : inputs[i][g].sum);
  };

  Floats terms[kPairs];
  TERRACE_UNROLL
  for (int part = 0; part < kParts; ++part) {
    Ints dots[kPairs] = {};
    TERRACE_UNROLL
    for (int first = part * kPartWords; first < (part + 1) * kPartWords; first += kRun) {
      Products products[kPairs];
      TERRACE_UNROLL
      for (int w = first; w < first + kRun; ++w) {
        TERRACE_UNROLL
        for (int p = 0; p < kPairs; ++p) products[p].add(weights[p % kTiles].codes[w], inputs[p / kTiles][g].codes[w]);
      }
      TERRACE_UNROLL
      for (int p = 0; p < kPairs; ++p) dots[p] = pinned(dots[p] + products[p].total());
    }
    TERRACE_UNROLL
    for (int p = 0; p < kPairs; ++p) {
      // These integers are below 2^24, so the bias comes off exactly.
      Floats dot = to_floats(dots[p]);
      if (kScheme.bias != 0) dot = fma(splat(-kScheme.bias), code_sum(p / kTiles, part), dot);
      const Floats scale = weights[p % kTiles].scale[part];
      terms[p] = part == 0 ? scale * dot : fma(scale, dot, terms[p]);
    }
  }
  TERRACE_UNROLL
  for (int p = 0; p < kPairs; ++p) {
    const int i = p / kTiles, t = p % kTiles;
    TERRACE_UNROLL
    for (int part = 0; part < (kScheme.has_offset ? kParts : 0); ++part)
      terms[p] = fma(weights[t].offset[part], code_sum(i, part), terms[p]);
    sums[i][t] = fma(terms[p], splat(inputs[i][g].step), sums[i][t]);
  }
}

/// Adds a tile times a few inputs to their results, straight from its blocks.
template <class Type, int kMost>
requires kIsQuantised<Type> TERRACE_INLINE void multiply_tile(const TileReader<Type>& reader,
                                                              const FewInputs<kMost>& inputs, Floats* results) {
  constexpr int kGroups = Type::kValues / blocks::kGroupValues;
  Floats sums[kMost][1][1] = {};
  const auto end_span = [&](int i) __attribute__((always_inline)) {
    results[i] += sums[i][0][0];
    sums[i][0][0] = Floats{};
  };
  reader.for_blocks(
      0, reader.blocks(), [&](const TiledBlock<Type>& block, int b) __attribute__((always_inline)) {
        const Unpacker<Type> unpack{block};
        TERRACE_UNROLL_GROUPS
        for (int g = 0; g < kGroups; ++g) {
          reader.prefetch(b, g, kGroups);
          const GroupWeights weights[1] = {unpack(g)};
          inputs.for_each([&](int i) __attribute__((always_inline)) {
            const InputGroup* groups = reinterpret_cast<const InputGroup*>(inputs.data[i]) + b * kGroups;
            add_group<kSchemeOf<Type>>(weights, {groups}, g, sums[i]);
          });
          if ((b * kGroups + g + 1) % exact::kSpanGroups == 0) inputs.for_each(end_span);
        }
      });
  inputs.for_each(end_span);
}

/// Some columns of a panel, unpacked once for many inputs. They stay in the first-level cache.
template <Scheme kScheme>
struct QuantisedStrip {
  static constexpr int kValues = 4096 / kLanes;
  /// Sums that must be widened within a group take twice the registers.
  static constexpr int kInputs = ByteProducts<kScheme.largest>::kWords == 8 ? 4 : 2;

  GroupWeights groups[kValues / blocks::kGroupValues][kPanelTiles];

  template <class Type>
  TERRACE_INLINE void unpack(const TiledBlock<Type>& block, int tile, int column) {
    const Unpacker<Type> unpacker{block};
    TERRACE_UNROLL_GROUPS
    for (int g = 0; g < Type::kValues / blocks::kGroupValues; ++g)
      groups[column / blocks::kGroupValues + g][tile] = unpacker(g);
  }

  /// Adds the products with `count` values of each input, from value `first` on.
  template <int kCount>
  void add(const std::byte* const* inputs, int first, int count, Floats (*results)[kPanelTiles]) const {
    const InputGroup* x[kCount];
    TERRACE_UNROLL
    for (int i = 0; i < kCount; ++i)
      x[i] = reinterpret_cast<const InputGroup*>(inputs[i]) + first / blocks::kGroupValues;
    const int end = count / blocks::kGroupValues;
    for (int span = 0; span < end; span += exact::kSpanGroups) {
      Floats sums[kCount][kPanelTiles] = {};
      for (int g = span; g < lesser(span + exact::kSpanGroups, end); ++g) add_group<kScheme>(groups[g], x, g, sums);
      TERRACE_UNROLL
      for (int p = 0; p < kCount * kPanelTiles; ++p)
        results[p / kPanelTiles][p % kPanelTiles] += sums[p / kPanelTiles][p % kPanelTiles];
    }
  }
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
