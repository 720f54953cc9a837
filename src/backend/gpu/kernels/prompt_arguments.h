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
};

/// Grid: (tiles over half the teams, batch).
struct PromptGated : PromptProductBounds {
  static constexpr const char* kName = "prompt_gated";
  Matrix parts[2];
  PromptRows x;
  Input out;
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

/// A prompt's q, k and v, and each head's decay and β. Grid: (row, heads over teams).
struct DeltaPrepare : Bounds<8> {
  static constexpr const char* kName = "delta_prepare";
  DeltaLayer layer;
  Columns qkv;
  float* gates;  ///< by row and head, four floats each
};

/// The recurrence over a prompt. Grid: (quarter of the values, value head, run).
struct DeltaScan : Bounds<4, 2> {
  static constexpr const char* kName = "delta_scan";
  static constexpr int kStageRows = 16, kColumns = kDeltaSize / 4, kRowFloats = 2 * kDeltaSize + kColumns + 4;
  static constexpr int kSharedBytes = 2 * kStageRows * kRowFloats * 4;
  DeltaLayer layer;
  Columns qkv;
  const float* gates;
  Columns out;
};

/// The gated norm of a prompt's heads. Grid: (row, heads over teams).
struct DeltaFinish : Bounds<8> {
  static constexpr const char* kName = "delta_finish";
  DeltaLayer layer;
  Columns heads;
  Input out;
};

// ---- Experts

/// A prompt's (row, expert) pairs, by row and then choice.
struct Pairs {
  int32_t* experts;
  float* shares;
  int32_t* places;  ///< in the list sorted by expert
  int32_t* rows;    ///< of each place
  int32_t* counts;  ///< of each expert; zero between layers
};

/// Grid: (rows over teams).
struct Route : Bounds<4> {
  static constexpr const char* kName = "route";
  RouterLogits logits;
  int rows;
  Pairs pairs;
};

/// Sorts the pairs by expert, with a thread for each expert. Batches past the last are empty. Grid: one block.
struct BatchPairs : Bounds<32> {
  static constexpr const char* kName = "batch_pairs";
  static constexpr int kSharedBytes = (32 * kMaxTeams + 64) * 4;
  Pairs pairs;
  int rows, experts, used;
  ExpertBatch* batches;
  int batch_count;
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
