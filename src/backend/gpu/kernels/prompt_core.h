#pragma once

// The product of one tile for each team and up to `kPromptRows` rows, on matrix units.
//
// For each 128 inputs, every lane dequantises its weight row to f16 in shared memory while the rows' activations are
// copied in beside it. A result is one chain of matrix instructions, whatever the other rows are.

#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/kernels/tiles.h"

namespace terrace::gpu::kernels {

/// Lines of 128 f16 in shared memory, as two panels of 64. A line's 16-byte chunks are permuted by its number, so that
/// eight lines' chunks fall in different banks.
struct Panels {
  static constexpr int kLineBytes = 2 * kSpanValues;
  std::byte* start;
  int lines;

  TERRACE_DEVICE std::byte* chunk(int line, int index) const {
    return start + ((index >> 3) * lines + line) * 128 + ((index ^ line) & 7) * 16;
  }
};

/// Calls `put(index, chunk)` for the 16 chunks of this lane's weight row in a span of 128 inputs.
template <class Put>
TERRACE_DEVICE void dequantise_span(const Matrix& matrix, const std::byte* tile, const uint32_t* codebook, int span,
                                    Put put) {
  if (matrix.quantised()) {
    blocks::visit(matrix.type, [&]<class Type>(Type) {
      const SpanGroups groups = unpack_span<Type, Reads::often>(tile, matrix.inputs, codebook, span);
      // An unsigned byte under 0x64 is the f16 1024 + byte. Codes without a bias may be negative, so they get one.
      constexpr bool kSigned = Type::kBias == 0 && !Type::kHasOffset;
      constexpr uint32_t kZero = (0x6400 + (kSigned ? 128 : Type::kBias)) * 0x10001;
      TERRACE_UNROLL
      for (int index = 0; index < 16; ++index) {
        const blocks::Group& group = groups.at[index / 4];
        const int h = Type::kSplitScale ? index % 4 / 2 : 0;
        const uint32_t scale = to_f16_pair(group.scale[h], group.scale[h]);
        const uint32_t offset = Type::kHasOffset ? to_f16_pair(group.offset[h], group.offset[h]) : 0;
        Words4 chunk;
        TERRACE_UNROLL
        for (int w = 0; w < 4; ++w) {
          const uint32_t codes = group.codes[index % 4 * 2 + w / 2] ^ (kSigned ? 0x80808080 : 0);
          const uint32_t pair = pick_bytes(codes, 0x64, w % 2 == 0 ? 0x4140 : 0x4342);
          chunk.at[w] = f16_pair_fma(f16_pair_subtract(pair, kZero), scale, offset);
        }
        put(index, chunk);
      }
    });
    return;
  }
  const auto load_or_zero = [&](int index) {
    return index < matrix.spans ? load_float_span<Reads::often>(tile, index) : FloatSpan{};
  };
  if (matrix.type == TensorType::F32) {
    TERRACE_KEEP_LOOP
    for (int part = 0; part < 4; ++part) {
      const FloatSpan floats = load_or_zero(4 * span + part);
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Words2 low = to_halves(__builtin_bit_cast(Quad, floats.at[2 * i]));
        const Words2 high = to_halves(__builtin_bit_cast(Quad, floats.at[2 * i + 1]));
        put(4 * part + i, Words4{{low.at[0], low.at[1], high.at[0], high.at[1]}});
      }
    }
    return;
  }
  const FloatSpan halves[2] = {load_float_span<Reads::often>(tile, 2 * span), load_or_zero(2 * span + 1)};
  TERRACE_UNROLL
  for (int index = 0; index < 16; ++index) {
    Words4 chunk = halves[index / 8].at[index % 8];
    if (matrix.type == TensorType::BF16) {
      TERRACE_UNROLL
      for (uint32_t& word : chunk.at)
        word = to_f16_pair(float_from_bits(word << 16), float_from_bits(word & 0xffff0000U));
    }
    put(index, chunk);
  }
}

/// The rows of the block whose grid has batches along y.
struct Batch {
  int first, count;
  const std::byte* slot;  ///< null unless the batch has its own expert
};

TERRACE_DEVICE Batch find_batch(const PromptRows& x) {
  if (x.batches == nullptr)
    return {block_y() * kPromptRows, least(+kPromptRows, x.count - block_y() * kPromptRows), nullptr};
  const ExpertBatch batch = x.batches[block_y()];
  return {batch.first, batch.count, x.slots[batch.expert]};
}

/// A block's results in shared memory. Team t's tile is columns 32t to 32t+31.
struct Results {
  float* values;

  TERRACE_DEVICE float* at(int row, int column) const { return values + row * threads() + (column ^ (row & 7) * 4); }
  TERRACE_DEVICE Quad quad(int row, int column) const { return load<Quad>(at(row, column)); }
};

/// A team whose `tile` is null only helps to copy.
TERRACE_DEVICE Results multiply_batch(const Matrix& matrix, const std::byte* tile, const PromptRows& x,
                                      const Batch& batch, std::byte* shared) {
  constexpr int kRowTiles = kPromptRows / 16;
  const Panels inputs{shared, kPromptRows}, weights{shared + kPromptRows * Panels::kLineBytes, kPromptRows};
  const int place = batch.first + least(thread(), batch.count - 1);
  const int own_row = x.source != nullptr ? x.source[place] : place;
  const int spans = ceil_div(matrix.inputs, kSpanValues);
  const int span_bytes = matrix.span_bytes * kSpanValues / matrix.span_values;
  TileSums sums[kRowTiles][2] = {};

  for (int span = 0; span < spans; ++span) {
    const int column = span * kSpanValues + lane() % 16 * 8;
    TERRACE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int line = 32 * team() + 2 * i + lane() / 16;
      const uint16_t* row = x.halves + int64_t{from_lane(own_row, line % 32)} * matrix.inputs;
      if (line < round_up(batch.count, 16)) {
        start_copy(inputs.chunk(line, lane() % 16), row + least(column, matrix.inputs - 8), column < matrix.inputs);
      }
    }
    if (tile != nullptr) {
      if (span + 3 < spans) prefetch(tile + (span + 2) * span_bytes, span_bytes);
      dequantise_span(matrix, tile, matrix.codebook, span,
                      [&](int index, const Words4& chunk) { store(weights.chunk(thread(), index), chunk); });
    }
    finish_copies();
    block_sync();
    for (int k = 0; k < 16 && tile != nullptr; k += 2) {
      TileB columns[2];
      TERRACE_UNROLL
      for (int n = 0; n < 2; ++n) {
        columns[n] =
            load_tile_b([&](int line, int half) { return weights.chunk(32 * team() + 16 * n + line, k + half); });
      }
      TERRACE_UNROLL
      for (int m = 0; m < kRowTiles; ++m) {
        if (16 * m >= batch.count) break;
        const TileA rows = load_tile_a([&](int line, int half) { return inputs.chunk(16 * m + line, k + half); });
        multiply_add(sums[m][0], rows, columns[0]);
        multiply_add(sums[m][1], rows, columns[1]);
      }
    }
    block_sync();
  }

  const Results results{reinterpret_cast<float*>(shared)};
  TERRACE_UNROLL
  for (int m = 0; m < kRowTiles; ++m) {
    if (16 * m >= batch.count) break;
    TERRACE_UNROLL
    for (int n = 0; n < 2; ++n) {
      TERRACE_UNROLL
      for (int i = 0; i < TileSums::kCount; ++i) {
        *results.at(16 * m + TileSums::row(i), 32 * team() + 16 * n + TileSums::column(i)) = sums[m][n].at[i];
      }
    }
  }
  block_sync();
  return results;
}

/// How a kernel finds its rows and multiplies them. AMD chips have another, in amd_prompt_core.h.
struct BatchCore {
  TERRACE_DEVICE Batch batch(const PromptRows& x) const { return find_batch(x); }
  TERRACE_DEVICE Results multiply(const Matrix& matrix, const std::byte* tile, const PromptRows& x, const Batch& batch,
                                  std::byte* shared) const {
    return multiply_batch(matrix, tile, x, batch, shared);
  }
};

/// Calls `visit(row, column)` for each quad of `rows` rows of `columns` values, spread over the block.
template <class Visit>
TERRACE_DEVICE void for_each_quad(int rows, int columns, Visit visit) {
  const int quads = columns / 4, row_step = threads() / quads;
  if (thread() >= row_step * quads) return;
  for (int row = thread() / quads; row < rows; row += row_step) visit(row, thread() % quads * 4);
}

}  // namespace terrace::gpu::kernels
