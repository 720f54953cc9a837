#pragma once

// The loops around the sums. One input streams the weights; several share each unpacked strip.

#include "backend/cpu/kernels/float_sums.h"
#include "backend/cpu/kernels/quantised_sums.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

TERRACE_INLINE const std::byte* input_at(const Inputs& inputs, int i) {
  return inputs.data + (inputs.order != nullptr ? inputs.order[i] : i) * inputs.stride;
}

template <class Type, class Strip>
void unpack_strip(const Matrix& matrix, int first_row, int first_column, int columns, Strip& strip) {
  const int first = first_column / Type::kValues, end = ceil_div(first_column + columns, Type::kValues);
  for (int tile = 0; tile < kPanelTiles; ++tile) {
    const TileReader<Type> reader(matrix, first_row + tile * kLanes, kPanelTiles);
    reader.for_blocks(
        first, end, [&](const TiledBlock<Type>& block, int b) __attribute__((always_inline)) {
          reader.prefetch(b);
          strip.unpack(block, tile, (b - first) * Type::kValues);
        });
  }
}

TERRACE_INLINE void store_panel(const Product& product, int row, int end, int first_input, int inputs,
                                const Floats (*results)[kPanelTiles]) {
  for (int i = first_input; i < first_input + inputs; ++i) {
    TERRACE_UNROLL
    for (int t = 0; t < kPanelTiles; ++t) {
      const int at = row + t * kLanes;
      store_some(product.out + i * product.out_stride + at, results[i][t], end - at);
    }
  }
}

template <class Strip>
[[gnu::noinline]] void multiply_many(const Product& product, int first, int end,
                                     void (*unpack)(const Matrix&, int, int, int, Strip&)) {
  const int count = product.inputs.count;
  const std::byte* inputs[kMaxInputs];
  for (int i = 0; i < count; ++i) inputs[i] = input_at(product.inputs, i);
  Strip strip;
  Floats results[kMaxInputs][kPanelTiles];
  for (int row = first; row < end; row += kPanelRows) {
    std::memset(results, 0, count * sizeof results[0]);
    for (int column = 0; column < product.matrix.columns; column += Strip::kValues) {
      const int columns = lesser(Strip::kValues, product.matrix.columns - column);
      unpack(product.matrix, row, column, columns, strip);
      for (int i = 0, together = 0; i < count; i += together) {
        together = i + Strip::kInputs <= count ? Strip::kInputs : i + 2 <= count ? 2 : 1;
        if (together == 1) {
          strip.template add<1>(inputs + i, column, columns, results + i);
        } else if (together == 2) {
          strip.template add<2>(inputs + i, column, columns, results + i);
        } else {
          strip.template add<Strip::kInputs>(inputs + i, column, columns, results + i);
        }
        // Stores miss the cache, which the next inputs' sums hide.
        if (column + columns == product.matrix.columns) store_panel(product, row, end, i, together, results);
      }
    }
  }
}

template <class Type, int kMost>
[[gnu::noinline]] void multiply_few(const Product& product, int first, int end) {
  FewInputs<kMost> inputs{{}, product.inputs.count};
  inputs.for_each([&](int i) { inputs.data[i] = input_at(product.inputs, i); });
  for (int row = first; row < end; row += kLanes) {
    Floats results[kMost] = {};
    multiply_tile(TileReader<Type>(product.matrix, row), inputs, results);
    inputs.for_each([&](int i) { store_some(product.out + i * product.out_stride + row, results[i], end - row); });
  }
}

template <class Type>
void multiply_as(const Product& product, int first, int end) {
  if (product.inputs.count == 1) return multiply_few<Type, 1>(product, first, end);
  // Storing a strip takes as long as several inputs do, if vectors are wide. A codebook's look-ups hide that.
  if constexpr (kVectorBytes == 64 && !has_codebook(Type::kType)) {
    if (product.inputs.count <= (product.matrix.tiled ? 4 : 8)) return multiply_few<Type, 8>(product, first, end);
  }
  if constexpr (kIsQuantised<Type>) {
    multiply_many<QuantisedStrip<kSchemeOf<Type>>>(product, first, end, unpack_strip<Type>);
  } else {
    multiply_many<FloatStrip<Type::kValues>>(product, first, end, unpack_strip<Type>);
  }
}

inline void multiply(const Product& product, int first, int end) {
  visit_type(product.matrix.type, [&]<class Type>(Type) { multiply_as<Type>(product, first, end); });
}

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
