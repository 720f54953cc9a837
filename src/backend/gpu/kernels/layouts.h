#pragma once

// How weights, activations and steps lie in device memory. Shared by the kernels and the code that launches them.

#include <cstddef>
#include <cstdint>

#include "base/numbers.h"
#include "format/tensor_type.h"
#include "ops/kv_codes.h"
#include "ops/step.h"

namespace terrace::gpu {

/// A matrix is stored as tiles of 32 rows, one row to a lane, interleaved so that a team's loads are contiguous.
inline constexpr int kTileRows = 32;

/// A lane multiplies a span (ops/exact.h) at a time: 128 quantised values, or 128 bytes of floats.
inline constexpr int kSpanValues = 128;
inline constexpr int kFloatSpanBytes = 128;

/// A span of activations, rounded for a decode step.
struct alignas(16) RoundedSpan {
  uint32_t codes[kSpanValues / 4];
  float steps[4];
  int32_t sums[8];  ///< of each 16 codes
};

inline constexpr int kLargestCell = 2 * kFloatSpanBytes;

struct Matrix {
  const std::byte* tiles = nullptr;
  const uint32_t* codebook = nullptr;
  TensorType type = TensorType::F32;
  int inputs = 0, outputs = 0;
  int span_values = 0, spans = 0;
  int tile_bytes = 0;
  int span_bytes = 0;  ///< of a tile, on average
  int codebook_bytes = 0;

  TERRACE_INLINE bool quantised() const { return span_values == kSpanValues; }
  /// A cell of shared memory has a row's inputs for one span, and then the tile's sums for them.
  TERRACE_INLINE int cell_bytes() const {
    return quantised() ? static_cast<int>(sizeof(RoundedSpan)) : 4 * span_values;
  }
  TERRACE_INLINE int tile_count() const { return ceil_div(outputs, kTileRows); }
  TERRACE_INLINE int64_t bytes() const { return int64_t{tile_count()} * tile_bytes; }
  TERRACE_INLINE int64_t tile_offset(int tile) const { return int64_t{tile} * tile_bytes; }
};

/// Matrices that share an input. Their outputs lie side by side, each padded to whole tiles.
struct MatrixStack {
  static constexpr int kMost = 5;
  Matrix parts[kMost];
  int first_tile[kMost] = {};
  int count = 0;
  int tiles = 0;

  TERRACE_INLINE int part_of(int tile) const {
    int part = 0;
    while (part + 1 < count && tile >= first_tile[part + 1]) ++part;
    return part;
  }
};

/// Rows that a matrix multiplies. Their producer fills in the forms that are not null.
struct Input {
  float* values = nullptr;
  RoundedSpan* spans = nullptr;  ///< for decode steps; a row's last span is padded with zeros
  uint16_t* halves = nullptr;    ///< f16, for prompts
  int width = 0;

  TERRACE_INLINE RoundedSpan* row_spans(int row) const { return spans + row * ceil_div(width, kSpanValues); }
};

/// Rows of floats inside a wider buffer.
struct Columns {
  float* values = nullptr;
  int pitch = 0;

  TERRACE_INLINE float* row(int index) const { return values + int64_t{index} * pitch; }
};

/// See ops::Residual.
struct Streams {
  float *values = nullptr, *gains = nullptr, *update = nullptr;
  int count = 0, width = 0;

  TERRACE_INLINE float* stream(int row, int c) const { return values + (int64_t{row} * count + c) * width; }
};

struct RowPlace {
  int slot, position;
  int before, after;             ///< rows of the same run
  int pages;                     ///< where the run's pages start in `StepLayout::pages`
  int drafts = 0, accepted = 0;  ///< of the run
};

struct StepLayout {
  const RowPlace* rows = nullptr;
  const int32_t* run_starts = nullptr;
  const int32_t* outputs = nullptr;
  const int32_t* pages = nullptr;
};

/// The latest rows of each slot, by position modulo `length`. That is a decode window more than is ever read, so a
/// decode step can write its rows while other blocks still read the earlier ones.
struct History {
  float* values = nullptr;
  int length = 0, width = 0;

  TERRACE_INLINE float* at(int slot, int position) const {
    return values + (int64_t{slot} * length + position % length) * width;
  }
};

/// How a block shares out a decode product. It has strands, each one tile and `members` teams. In a round, each team
/// takes `depth` consecutive spans. No choice here changes a bit of the result.
struct Crew {
  int strands = 1, members = 1, depth = 1, rounds = 1;
  int rows = 1;  ///< the most that a block takes
  int codebook_bytes = 0;
  int cell_bytes = kLargestCell;  ///< see `Matrix::cell_bytes`

  TERRACE_INLINE constexpr int teams() const { return strands * members; }
  /// Of one strand's cells.
  TERRACE_INLINE int row_bytes() const { return members * depth * cell_bytes; }
  TERRACE_INLINE int totals_at() const { return codebook_bytes + strands * rows * row_bytes(); }
  TERRACE_INLINE int shared_bytes() const { return totals_at() + strands * rows * kTileRows * 4; }
};

/// A prompt product's block multiplies one tile for each of its teams by this many rows.
inline constexpr int kPromptRows = 128;

/// Up to `kPromptRows` consecutive places in the list of a prompt's (row, expert) pairs, sorted by expert.
struct ExpertBatch {
  int expert, first, count;
};

/// The experts of a layer. Expert e's gate, up and down tiles follow each other at `slots[e]`.
struct ExpertBank {
  const std::byte* const* slots = nullptr;
  Matrix gate, up, down;
  int count = 0, used = 0;

  TERRACE_INLINE int64_t up_offset() const { return gate.bytes(); }
  TERRACE_INLINE int64_t down_offset() const { return gate.bytes() + up.bytes(); }
  TERRACE_INLINE int most_batches(int rows) const {
    const int pairs = rows * used, most = count + pairs / kPromptRows;
    return pairs < most ? pairs : most;
  }
};

/// One of a row's experts in a decode step.
struct alignas(16) Choice {
  const std::byte* slot;  ///< null if the expert is computed elsewhere
  float share;
  int32_t expert;
};

struct RopeTable {
  const float* frequencies = nullptr;
  int count = 0;
  float amplitude = 1;
  bool adjacent = false;
};

/// Keys and values by page, head and token. Each of those is a line: of f16, or as ops/kv_codes.h lays it out.
struct KvCache {
  uint16_t *keys = nullptr, *values = nullptr;
  int heads = 0, head_size = 0;
  int lead = 0;  ///< see ops::AttentionWeights
  bool coded = false;

  TERRACE_INLINE int line_pitch() const { return coded ? kv_codes::line_bytes(head_size) / 2 : head_size; }
  TERRACE_INLINE int line(const int32_t* pages, int head, int position) const {
    const int place = position + lead;
    return (pages[place / ops::kPageTokens] * heads + head) * ops::kPageTokens + place % ops::kPageTokens;
  }

  /// Of a line of f16.
  TERRACE_INLINE int64_t offset(const int32_t* pages, int head, int position) const {
    const int place = position + lead;
    const int64_t page = pages[place / ops::kPageTokens];
    return ((page * heads + head) * ops::kPageTokens + place % ops::kPageTokens) * head_size;
  }
};

/// The indexer's f16 block keys, by page, then by eight values at a time, then by block.
struct BlockKeys {
  uint16_t* values = nullptr;
  int size = 0, block_tokens = 1;
  int lead = 0;  ///< moves a page's last block to the next page, where it stays last

  TERRACE_INLINE int page_blocks() const { return ops::kPageTokens / block_tokens; }
  TERRACE_INLINE int octet_pitch() const { return page_blocks() * 8; }
  TERRACE_INLINE uint16_t* first_octet(const int32_t* pages, int block) const {
    return values + int64_t{pages[(block + lead) / page_blocks()]} * page_blocks() * size + block % page_blocks() * 8;
  }
  /// A block's place among those of all pages.
  TERRACE_INLINE int number(const int32_t* pages, int block) const {
    return pages[(block + lead) / page_blocks()] * page_blocks() + block % page_blocks();
  }
};

}  // namespace terrace::gpu
