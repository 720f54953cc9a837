#pragma once

// The prompt product of F16 matrices on Hopper, whose weights need no unpacking.

#include <array>

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu {

/// An array of f16 in device memory, and the box of it that one copy takes to shared memory, where the box's first axis
/// runs fastest. What lies outside the array arrives as zeros.
struct ArrayLayout {
  static constexpr int kMostAxes = 5;
  struct Axis {
    int size, box;
    int64_t stride_bytes;
  };

  const void* start;
  int rank;
  std::array<Axis, kMostAxes> axes;
  bool permuted;  ///< whether the box is lines as in lanes/cuda_wide_tiles.h
};

/// An `ArrayLayout` as the copy engine reads it.
struct alignas(64) ArrayMap {
  uint64_t words[16];
};

namespace kernels {

/// A job is `tiles` tiles of weights by a batch of rows, and a span is 64 of its inputs. The last team copies spans
/// into a ring of stages, and one or two crews of four teams multiply them. Blocks run in pairs that take the same
/// batch, of which each copies half for both. Grid: (two for each pair), and the pairs take the jobs in turn.
///
/// A result is one chain of matrix instructions over the inputs in order, so no choice here changes a bit of it.
struct DenseProduct : Bounds<9> {
  static constexpr const char* kName = "dense_product";
  static constexpr int kSpan = 64, kLineBytes = 2 * kSpan, kMostStages = 6;
  /// Each has code of its own. They lie closest where large steps need them.
  static constexpr std::array kBatchRows = {256, 224, 208, 192, 160, 128, 96, 64, 32, 16};
  /// Jobs go through this many batches before the next weights, which keeps their rows in the second-level cache.
  static constexpr int kBandBatches = 16;
  /// The barriers, and room for what a crew reads past a single tile and ignores.
  static constexpr int kTailBytes = 1024;

  ArrayMap weights;  ///< the last two axes are the tile and the run of eight inputs
  ArrayMap inputs;   ///< by input and row
  int rows, batch_rows, batches;
  int tiles;  ///< 1, 2 or 4. If `gated`, half are the gate's, and their groups of eight rows alternate with the others
  int columns, column_pairs;  ///< of the result; the pairs of jobs that cover them
  int depth, rounds, stages;  ///< spans in a stage; stages in a job; stages in the ring
  bool gated;                 ///< writes silu(gate·x) * up·x to `halves`, and not the product to `out`
  float scale;                ///< of the result
  Columns out;
  uint16_t* halves;

  TERRACE_INLINE int crews() const { return tiles == 4 ? 2 : 1; }
  TERRACE_INLINE int job_columns() const { return tiles * kTileRows / (gated ? 2 : 1); }
  TERRACE_INLINE int input_bytes() const { return batch_rows * kLineBytes; }
  TERRACE_INLINE int weight_bytes() const { return tiles * kTileRows * kLineBytes; }
  TERRACE_INLINE int stage_bytes() const { return depth * (input_bytes() + weight_bytes()); }
  /// Where a crew turns its gated results into rows.
  TERRACE_INLINE int staging_bytes() const { return gated ? batch_rows * kTileRows * 2 : 0; }
  TERRACE_INLINE int shared_bytes() const { return stages * stage_bytes() + crews() * staging_bytes() + kTailBytes; }
};

}  // namespace kernels
}  // namespace terrace::gpu
