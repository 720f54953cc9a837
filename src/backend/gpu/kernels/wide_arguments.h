#pragma once

// What the prompt kernels for Hopper's asynchronous matrix units take.

#include "backend/gpu/kernels/cache_arguments.h"
#include "backend/gpu/kernels/prompt_arguments.h"

namespace terrace::gpu::kernels {

/// What becomes of a product's sums. The last three are those of `PromptGated`, `HyperActivate` and `HyperMix`.
enum class Ending { floats, bf16, gated, activated, mixed };

/// No choice here changes a bit of the result.
struct WideGeometry {
  int tiles;  ///< of an item: 4 or 8; only floats have the choice
  int rows;   ///< of a batch: up to `kPromptRows`, in steps of 128 / `tiles`, unless tall

  /// Four unpacked tiles times two halves of a batch, so that a weight is unpacked once for twice the rows.
  TERRACE_INLINE bool tall() const { return rows > kPromptRows; }
};

/// Any prompt product. It is cut into items, each a group of tiles times a batch of rows. A block stays on its
/// multiprocessor and takes one item after another: eight teams multiply, and the others fill a ring of stages.
struct WideWork {
  static constexpr int kStep = 64, kLineBytes = 2 * kStep, kMostStages = 12, kMultipliers = 8;
  static constexpr int kSpareBytes = 512;  ///< for barriers and the block's share of the items

  MatrixStack stack;
  PromptRows x;
  int64_t slot_offset;
  Ending ending;
  float scale;
  Input out;
  float* gains;                ///< if activated, which takes an even number of streams
  const uint16_t* normalised;  ///< if mixed
  int streams;

  WideGeometry geometry;
  int groups, batches;
  bool batches_first;  ///< whether neighbouring items share their tiles, and not their rows
  int fixed_cost;      ///< of an item, in rows
  int stages, tile_step_bytes;
  int room_bytes;                        ///< of each unpacking team
  int codebooks_at[MatrixStack::kMost];  ///< in shared memory, for each part
  int shared_bytes;

  TERRACE_INLINE int steps() const { return ceil_div(stack.parts[0].inputs, +kStep); }
  TERRACE_INLINE int passes() const { return ending == Ending::mixed ? streams : 1; }
  TERRACE_INLINE int weights_at() const { return geometry.rows * kLineBytes; }
  TERRACE_INLINE int stage_bytes() const { return round_up(weights_at() + geometry.tiles * tile_step_bytes, 1024); }
  TERRACE_INLINE int spare_at() const { return stages * stage_bytes(); }
  TERRACE_INLINE int rooms_at() const { return spare_at() + kSpareBytes; }
};

/// Eight teams unpack weights of any type to f16, for the first three endings. Grid: (multiprocessor).
struct WideUnpacked : Bounds<16> {
  static constexpr const char* kName = "wide_unpacked";
  WideWork work;
};

/// Tiles are copied as they are, and become f16 in the multipliers' registers. They are Q2_0 if gated or bf16, and
/// otherwise BF16. Grid: (multiprocessor).
struct WideDirect : Bounds<16> {
  static constexpr const char* kName = "wide_direct";
  WideWork work;
};

using WideKernels = List<WideUnpacked, WideDirect>;

/// `Flash` for heads of exactly `kSize`, with the same grid.
template <int kSize>
struct WideFlash : Bounds<12> {
  static constexpr const char* kName = kSize == 128 ? "wide_flash_128" : "wide_flash_256";
  static constexpr int kQueries = 128, kStageBytes = 64 * 2 * kSize, kStages = 4;
  static constexpr int kSharedBytes = (2 + kStages) * kStageBytes + 16 * kStages;
  FlashWork work;
};

using WideAttentionKernels = List<WideFlash<128>, WideFlash<256>, Coded<WideFlash<128>>, Coded<WideFlash<256>>>;

}  // namespace terrace::gpu::kernels
