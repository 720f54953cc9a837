#pragma once

// The product of one tile for each team and up to `kPromptRows` rows, on matrix units.
//
// For each 128 inputs, every lane dequantises its weight row to f16 in shared memory while the rows' activations are
// copied in beside it. A result is one chain of matrix instructions, whatever the other rows are.

#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/kernels/prompt_halves.h"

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

/// Fills this thread's line with a span of its weight row.
TERRACE_DEVICE void dequantise_span(const Matrix& matrix, const std::byte* tile, int span, const Panels& weights) {
  if (matrix.quantised()) {
    const SpanOfHalves<Reads::often> halves(matrix.type, matrix.inputs, tile, matrix.codebook, span, lane());
    TERRACE_UNROLL
    for (int index = 0; index < 16; ++index) store(weights.chunk(thread(), index), halves.chunk(index));
    return;
  }
  TERRACE_UNROLL
  for (int step = 0; step < 2; ++step) {
    const FloatSpan halves = load_as_halves(matrix, tile, 2 * span + step, lane());
    TERRACE_UNROLL
    for (int index = 0; index < 8; ++index) store(weights.chunk(thread(), 8 * step + index), halves.at[index]);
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
      dequantise_span(matrix, tile, span, weights);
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
