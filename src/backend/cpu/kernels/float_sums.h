#pragma once

// The arithmetic of ops/exact.h for F32, F16 and BF16 weights, with a lane for each row. The zeros that pad a last
// span, in the weights and in the inputs, change no sum.

#include "backend/cpu/kernels/tiles.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

struct FloatPair {
  Floats even, odd;
};

/// Values `i` and `i + 1` of a span.
template <class Type>
TERRACE_INLINE FloatPair load_pair(const TiledBlock<Type>& span, int i) {
  if (Type::kType == TensorType::F32) return {as<Floats>(span.u32(4 * i)), as<Floats>(span.u32(4 * i + 4))};
  const Words both = span.u32(2 * i);
  if (Type::kType == TensorType::F16) return {span.half(both), span.half(both >> 16)};
  return {as<Floats>(both << 16), as<Floats>(both & 0xffff0000U)};
}

/// Adds a tile times a few inputs to their results, straight from its spans.
template <class Type, int kMost>
requires(!kIsQuantised<Type>) TERRACE_INLINE
    void multiply_tile(const TileReader<Type>& reader, const FewInputs<kMost>& inputs, Floats* results) {
  reader.for_blocks(
      0, reader.blocks(), [&](const TiledBlock<Type>& span, int s) __attribute__((always_inline)) {
        inputs.for_each([&](int input) __attribute__((always_inline)) {
          const float* x = reinterpret_cast<const float*>(inputs.data[input]) + s * Type::kValues;
          FloatPair sums{};
          TERRACE_UNROLL
          for (int i = 0; i < Type::kValues; i += 2) {
            if (input == 0 && i % 16 == 0) reader.prefetch(s, i / 16, Type::kValues / 16);
            const FloatPair weights = load_pair(span, i);
            sums = {fma(weights.even, splat(x[i]), sums.even), fma(weights.odd, splat(x[i + 1]), sums.odd)};
          }
          results[input] += sums.even + sums.odd;
        });
      });
}

/// Some columns of a panel, widened once for many inputs. They stay in the first-level cache.
template <int kSpanValues>
struct FloatStrip {
  static constexpr int kValues = 2048 / kLanes, kInputs = kRegisters * 3 / 16;

  Floats columns[kValues][kPanelTiles];

  template <class Type>
  TERRACE_INLINE void unpack(const TiledBlock<Type>& span, int tile, int column) {
    for (int i = 0; i < kSpanValues; i += 2) {
      const FloatPair weights = load_pair(span, i);
      columns[column + i][tile] = weights.even;
      columns[column + i + 1][tile] = weights.odd;
    }
  }

  /// Adds the products with `count` values of each input, from value `first` on.
  template <int kCount>
  void add(const std::byte* const* inputs, int first, int count, Floats (*results)[kPanelTiles]) const {
    constexpr int kPairs = kCount * kPanelTiles;
    for (int span = 0; span < count; span += kSpanValues) {
      const float* x[kCount];
      TERRACE_UNROLL
      for (int i = 0; i < kCount; ++i) x[i] = reinterpret_cast<const float*>(inputs[i]) + first + span;
      Floats sums[2][kPairs] = {};
      for (int c = 0; c < kSpanValues; c += 4) {
        TERRACE_UNROLL
        for (int n = 0; n < 4; ++n) {
          TERRACE_UNROLL
          for (int p = 0; p < kPairs; ++p)
            sums[n % 2][p] =
                fma(columns[span + c + n][p % kPanelTiles], splat(x[p / kPanelTiles][c + n]), sums[n % 2][p]);
        }
      }
      TERRACE_UNROLL
      for (int p = 0; p < kPairs; ++p) results[p / kPanelTiles][p % kPanelTiles] += sums[0][p] + sums[1][p];
    }
  }
};

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
