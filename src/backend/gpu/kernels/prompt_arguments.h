#pragma once

// What the kernels that only prompts use take. See arguments.h.

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

using PromptProductBounds = Bounds<4, 2>;

// ---- Products

/// The rows of a prompt product: all in order, or in batches that each have their own expert.
struct PromptRows {
  const uint16_t* halves;
  int count;                        ///< of places, in all batches
  const int32_t* source = nullptr;  ///< the row of `halves` for each place, if not the same
  const ExpertBatch* batches = nullptr;
  const std::byte* const* slots = nullptr;
};

/// Grid: (tiles over teams, batch).
struct PromptProduct : PromptProductBounds {
  static constexpr const char* kName = "prompt_product";
  MatrixStack stack;
  PromptRows x;
  int64_t slot_offset;
  Columns out;
  uint16_t* out_bf16;  ///< replaces `out.values` if set
  float scale = 1;     ///< of `out.values`
};

/// Grid: (tiles over half the teams, batch).
struct PromptGated : PromptProductBounds {
  static constexpr const char* kName = "prompt_gated";
  Matrix parts[2];
  PromptRows x;
  Input out;
  float scale = 1;
};

// ---- Reading the residual

/// Activates a prompt's sums for `down` and `inject`. Grid: (row).
struct HyperActivate : Bounds<4> {
  static constexpr const char* kName = "hyper_activate";
  Columns sums;
  Streams streams;
  bool inject;
  Input out;
};

/// Multiplies by `up` and mixes the normalised streams. Grid: (tiles of a stream over teams per stream, batch).
struct HyperMix : PromptProductBounds {
  static constexpr const char* kName = "hyper_mix";
  Matrix up;
  PromptRows x;
  const uint16_t* normalised;
  int streams;
  Input out;
};

// ---- DeltaNet

/// A token's part in its chunk, for one value head. See prompt_delta_net.h.
struct alignas(16) DeltaTerms {
  uint16_t changes[kDeltaChunk], reads[kDeltaChunk];  ///< its rows of T and M
  struct alignas(16) {
    float total, rest;  ///< the decay from the chunk's start, and to its end
    float decay, beta;
  } gates;
};

/// A line for each token of each chunk that a step touches. Tokens that it lacks are zero.
struct DeltaChunks {
  uint16_t* inputs;   ///< q, k and v
  DeltaTerms* terms;  ///< by line and value head

  /// A run may start and end within a chunk.
  static TERRACE_INLINE int64_t lines(int rows, int runs) { return rows + int64_t{2} * kDeltaChunk * runs; }
};

/// Grid: (chunk, key head, run).
struct DeltaPrepare : Bounds<5, 3> {
  static constexpr const char* kName = "delta_prepare";
  static constexpr int kJobRows = 8, kPitch = kDeltaSize + 8;
  DeltaLayer layer;
  DeltaChunks chunks;

  TERRACE_INLINE int shared_bytes() const {
    return 2 * kDeltaChunk * (2 * kPitch + 4 * kDeltaChunk) + 4 * (2 + layer.value_heads) * kDeltaChunk / kJobRows;
  }
};

inline constexpr int kTileScratchBytes = 768;

/// Takes the chunks in turn. Grid: (half of the values, value head, run).
struct DeltaScan : Bounds<4> {
  static constexpr const char* kName = "delta_scan";
  static constexpr int kValues = 16 * kMaxTeams, kStageLines = 2 * kDeltaChunk;
  /// An odd number of 16 bytes long, so that eight lines start in different banks.
  struct Line {
    uint16_t query[kDeltaSize], key[kDeltaSize], value[kValues];
    DeltaTerms terms;
  };
  static constexpr int kSharedBytes = 2 * kStageLines * int{sizeof(Line)} + kMaxTeams * kTileScratchBytes;
  DeltaLayer layer;
  DeltaChunks chunks;
  Input out;
};

/// The gated norm of a prompt's heads, in place. Grid: (row, heads over teams and `kHeadsEach`).
struct DeltaFinish : Bounds<4> {
  static constexpr const char* kName = "delta_finish";
  static constexpr int kHeadsEach = 4;
  DeltaLayer layer;
  Input heads;
};

// ---- Attention

/// A block scores 32 keys a team for `kRows` rows of one run, with the queries as f16. Grid: (any, group of rows).
struct ScoreTiles : Bounds<4, 4> {
  static constexpr const char* kName = "score_tiles";
  static constexpr int kRows = 16, kTeamKeys = 32;
  StepLayout step;
  IndexerLayer indexer;
  int first_row, rows;
  Columns scores;

  TERRACE_INLINE int octets() const { return round_up(indexer.keys.size, 16) / 8; }
  TERRACE_INLINE int shared_bytes(int teams) const {
    return 16 * octets() * (kRows * kIndexerHeads + teams * kTeamKeys);
  }
};

/// A bit for each key that a row sees, if it sees only some.
struct KeyMarks {
  uint32_t* words;
  int pitch;
  int first_position;  ///< of such rows

  TERRACE_INLINE uint32_t* row(int index) const { return words + int64_t{index} * pitch; }
};

/// Marks the selected keys of rows before position `end`. Grid: (row).
struct MarkKeys : Bounds<4> {
  static constexpr const char* kName = "mark_keys";
  StepLayout step;
  IndexerLayer indexer;
  KeyMarks marks;
  int end;
};

/// Attention for all rows before position `end`. They pass over every earlier key, which many queries then share.
struct FlashWork {
  AttentionLayer layer;
  KeyMarks marks;
  int end;
  Input out;
};

/// A team has 16 queries, and `kSize` of their results. AMD chips have the registers for 128.
/// Grid: (block of queries and then cached head, head size over `kSize`, run).
template <int kSize>
struct Flash : Bounds<8, kSize == 128 ? 2 : 1> {
  static constexpr const char* kName = kSize == 128 ? "flash_128" : "flash_256";
  FlashWork work;

  TERRACE_INLINE int shared_bytes(int teams) const {
    return (16 * teams + 64) * 2 * (work.layer.cache.head_size + 8) + teams * kTileScratchBytes;
  }
};

// ---- Experts

/// A prompt's (row, expert) pairs, by row and then choice.
struct Pairs {
  int32_t* experts;
  float* shares;
  int32_t* places;  ///< in the list sorted by expert
  int32_t* rows;    ///< of each place
  int32_t* starts;  ///< the first place of each expert
  int32_t* counts;  ///< of each expert; zero between layers
};

/// Grid: (rows over teams).
struct Route : Bounds<4> {
  static constexpr const char* kName = "route";
  RouterLogits logits;
  int rows;
  Pairs pairs;
};

/// Cuts the list into batches, with a thread for each expert. Batches past the last are empty. Grid: one block.
struct BatchPairs : Bounds<32> {
  static constexpr const char* kName = "batch_pairs";
  static constexpr int kSharedBytes = 64 * 4;
  Pairs pairs;
  int experts;
  ExpertBatch* batches;
  int batch_count;
};

/// Sorts the pairs by expert. Grid: (pairs over threads).
struct PlacePairs : Bounds<8> {
  static constexpr const char* kName = "place_pairs";
  Pairs pairs;
  int rows, used;
};

/// `out` holds the shared expert's result, and gets the mixture. Grid: (row).
struct MixExperts : Bounds<10> {
  static constexpr const char* kName = "mix_experts";
  RouterLogits logits;
  Pairs pairs;
  const uint16_t* results;  ///< bf16, by place
  Columns out;
};

}  // namespace terrace::gpu::kernels
