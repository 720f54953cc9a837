#pragma once

// What each kernel takes. The formulas are in ops/weights.h; a comment here gives the grid and the kernel's part.

#include <array>
#include <string_view>

#include "backend/gpu/kernels/layouts.h"

namespace terrace::gpu::kernels {

/// The compiler keeps to the registers that let `kBlocks` blocks of `kTeams` teams share a multiprocessor.
template <int kTeams, int kBlocks = 1>
struct Bounds {
  static constexpr int kMaxTeams = kTeams, kResidentBlocks = kBlocks;
};

template <class... Arguments>
struct List {};

template <class... First, class... Second>
constexpr List<First..., Second...> operator+(List<First...> /*first*/, List<Second...> /*second*/) {
  return {};
}

/// The name of a kernel's variant.
constexpr std::array<char, 32> joined(std::string_view first, std::string_view second) {
  std::array<char, 32> text{};
  second.copy(text.data() + first.copy(text.data(), first.size()), second.size());
  return text;
}

using DecodeProductBounds = Bounds<24>;

// ---- Moving data

/// Rows of a matrix as a file stores them, on their way into tiles.
struct Piece {
  const std::byte* source;
  std::byte* tiles;
  TensorType type;
  int rows, row_bytes, tile_bytes;
  bool to_f16;  ///< from BF16
};

/// Grid: (any, piece).
struct Retile : Bounds<8> {
  static constexpr const char* kName = "retile";
  const Piece* pieces;
};

/// Dequantises stored rows. Grid: (row, quads over threads).
struct UnpackRows : Bounds<8> {
  static constexpr const char* kName = "unpack_rows";
  const std::byte* source;
  const uint32_t* codebook;
  TensorType type;
  int row_bytes;
  Input out;
};

/// Copies each row's update to all its streams, and zeroes the update and the gains. Grid: (row).
struct StartStreams : Bounds<8> {
  static constexpr const char* kName = "start_streams";
  Streams streams;
};

/// See ops::Device::narrow. A thread takes its columns through all rows in order. Grid: (quads over threads, stream).
struct NarrowStreams : Bounds<8> {
  static constexpr const char* kName = "narrow_streams";
  StepLayout step;
  Streams streams;
  int outputs;
};

/// The rows that ops::JoinWeights projects, from the embedding in the update. Zeroes that and the gains. Grid: (row).
struct JoinInputs : Bounds<16> {
  static constexpr const char* kName = "join_inputs";
  static constexpr int kSharedBytes = 32 * 4;
  StepLayout step;
  const ops::HiddenSource* sources;
  Streams streams;
  Columns hidden, kept;  ///< `kept` by slot
  const float *embedding_norm, *hidden_norm;
  bool norm_each_stream;
  float epsilon;
  Input out;  ///< by row, then stream
};

/// Adds rows to their slots' history. Grid: (any, history length, run).
struct Remember : Bounds<8> {
  static constexpr const char* kName = "remember";
  StepLayout step;
  Columns rows;
  History history;
};

/// Reads memory, to measure its speed. Grid: (any).
struct Sweep : Bounds<16, 2> {
  static constexpr const char* kName = "sweep";
  static constexpr int kInFlight = 4;
  const std::byte* memory;
  int64_t bytes;
  uint32_t* sink;
};

// ---- Products

/// Grid: (tile, group of rows, plane). A plane is the sum over its own part of the spans.
///
/// Small float matrices may ride at the front of a quantised stack. Their inputs take three times the shared memory, so
/// with several rows each of the first `rider_tiles` has a block for each row of the group.
struct DecodeProduct : DecodeProductBounds {
  static constexpr const char* kName = "decode_product";
  MatrixStack stack;
  Crew crew, rider_crew;
  int rider_tiles;
  const int32_t* listed;  ///< the tiles of the one matrix to take, if an earlier kernel chooses them
  Input x;
  const int32_t* x_rows;  ///< the rows of `x` to take, if not all
  int rows;
  int planes;
  Columns out;  ///< by row, then plane
};

/// swiglu(gate·x, up·x). Grid: (tile, group of rows).
struct DecodeGated : DecodeProductBounds {
  static constexpr const char* kName = "decode_gated";
  Matrix parts[2];
  Crew crew;
  Input x;
  int rows;
  Input out;
};

// ---- Reading the residual

inline constexpr int kMaxStreams = 4;

/// Adds the update and writes rms(stream) * scale. Grid: (row, stream).
struct Normalise : Bounds<8> {
  static constexpr const char* kName = "normalise";
  Streams streams;
  const float* scale;
  float epsilon;
  Input out;
};

/// What the two kernels of a decode step's hyper-connection read pass on. Each stream is cut in slices, and a slice
/// has its sums for `down`, then a tile for `inject`, then a tile of its sum of squares. No rms is applied yet.
struct HyperSlices {
  static constexpr int kPerStream = 2;
  float* sums;
  float* updated;  ///< the streams with the update added
  int rank;
  bool injects;

  TERRACE_INLINE int tiles() const { return rank / kTileRows + (injects ? 1 : 0); }
  TERRACE_INLINE int squares_at() const { return rank + kTileRows; }
  TERRACE_INLINE int pitch() const { return rank + 2 * kTileRows; }
};

/// Grid: (tile and one more, group of rows, slice).
struct HyperDown : DecodeProductBounds {
  static constexpr const char* kName = "hyper_down";
  MatrixStack stack;
  Crew crew;
  Streams streams;
  const float* norm;
  int rows;
  HyperSlices slices;
};

/// Grid: (tile of a stream, group of rows).
struct HyperUp : DecodeProductBounds {
  static constexpr const char* kName = "hyper_up";
  Matrix up;
  Crew crew;
  Streams streams;
  const float* norm;
  float epsilon;
  int rows;
  HyperSlices slices;
  Input out;

  /// Floats of shared memory for each row: the activated sums, and the tile of each stream.
  TERRACE_INLINE int row_floats() const { return up.inputs + streams.count * kTileRows; }
};

// ---- N-gram injection

/// Adds the update and G to the streams, and writes N. Grid: (row, stream).
struct NgramGate : Bounds<8> {
  static constexpr const char* kName = "ngram_gate";
  Streams streams;
  Columns keys, values;
  const float *key_norm, *query_norm, *conv_norm;
  float epsilon;
  Columns out;
};

/// Adds the convolution of N and zeroes the update. Grid: (row, stream).
struct NgramConvolve : Bounds<20> {
  static constexpr const char* kName = "ngram_convolve";
  StepLayout step;
  Streams streams;
  Columns normalised;
  History history;
  const float* taps;  ///< by tap, then channel
  int tap_count, dilation;
};

// ---- DeltaNet

inline constexpr int kDeltaSize = 128;

inline constexpr int kDeltaChunk = 16;

/// The tokens of a prompt's unfinished chunk, which a head's state has yet to take. See prompt_delta_net.h.
struct DeltaTail {
  struct alignas(16) Token {
    uint16_t key[kDeltaSize], value[kDeltaSize];
    float decay, beta;
  };
  Token tokens[kDeltaChunk - 1];
  int count;
};

struct DeltaLayer {
  StepLayout step;
  Columns qkv, gate, alpha, beta;
  History history;
  const float *taps, *decay, *alpha_bias, *norm;  ///< `taps` by tap, then channel
  float* state;                                   ///< by slot, head, value and key
  DeltaTail* tails;                               ///< by slot and head
  int key_heads, value_heads, tap_count;
  bool grouped, silu_gate;
  float epsilon;

  TERRACE_INLINE int key_head(int head) const { return grouped ? head / (value_heads / key_heads) : head % key_heads; }
};

/// Everything between the projections of a decode step. The stored state has only the rows that were sure, so it first
/// repeats the guesses that stood. Grid: (value head, run).
struct DeltaStep : Bounds<16> {
  static constexpr const char* kName = "delta_step";
  /// A guess is logged as its key, what it adds to each column of the state, and its decay.
  static constexpr int kChangeAt = kDeltaSize, kDecayAt = 2 * kDeltaSize, kLogFloats = kDecayAt + 4;
  static constexpr int kRowFloats = 4 * kDeltaSize + 4;
  static constexpr int kSharedBytes = (ops::kMaxWindow * kRowFloats + ops::kMaxDrafts * kLogFloats) * 4;
  DeltaLayer layer;
  float* log;  ///< by slot, head and guess
  Input out;
};

// ---- Attention

inline constexpr int kMaxHeadSize = 256;
inline constexpr int kIndexerHeads = 4;

struct IndexerLayer {
  Columns raw_queries, raw_keys;
  const float *query_norm, *key_norm;
  History history;
  BlockKeys keys;
  float* queries;     ///< by row and `kIndexerHeads` heads
  int32_t* selected;  ///< by row: `blocks` block numbers, ascending, if it has more to choose from
  int heads;          ///< 0 without an indexer
  int blocks;
};

struct AttentionLayer {
  StepLayout step;
  Columns raw_queries, raw_keys, raw_values;
  const float *query_norm, *key_norm;
  RopeTable rope;
  KvCache cache;
  uint16_t* queries;  ///< by row and head
  int heads;
  bool gated;
  float epsilon;
  IndexerLayer indexer;

  /// A team's work in `AttentionPrepare` is one head of any kind.
  TERRACE_INLINE int jobs() const { return heads + 2 * cache.heads + (indexer.heads > 0 ? indexer.heads + 1 : 0); }
};

/// Norms, turns and caches. Grid: (row, jobs over teams).
struct AttentionPrepare : Bounds<8> {
  static constexpr const char* kName = "attention_prepare";
  static constexpr int kSharedBytes = kMaxTeams * kMaxHeadSize * 4;
  AttentionLayer layer;
};

/// The scores of a decode step's rows. Four lanes share a key. Grid: (any, row).
struct ScoreRow : Bounds<8, 2> {
  static constexpr const char* kName = "score_row";
  static constexpr int kKeys = 8 * kMaxTeams;
  StepLayout step;
  IndexerLayer indexer;
  Columns scores;
  bool rehearses;
};

/// Grid: (row).
struct SelectBlocks : Bounds<16, 2> {
  static constexpr const char* kName = "select_blocks";
  static constexpr int kBins = 2048, kSharedBytes = (kBins + 64) * 4;
  StepLayout step;
  IndexerLayer indexer;
  int first_row;
  Columns scores;
};

/// A decode step's attention, before its splits are merged. Split s takes the chunks s, s + `splits`, and so on.
struct AttentionSplits {
  static constexpr int kMost = 64;
  float* sums = nullptr;    ///< by row, head and split
  float* scales = nullptr;  ///< likewise: the largest score and the sum of weights
  int count = 1;
};

/// A block takes 16 queries of one cached head: `rows_each` rows times up to 16 heads.
/// Grid: (group of rows, cached head and group of its heads, split).
struct Attend : Bounds<4, 4> {
  static constexpr const char* kName = "attend";
  static constexpr int kQueries = 16, kChunk = 64;
  AttentionLayer layer;
  int first_row, rows, rows_each;
  AttentionSplits splits;  ///< without them the result goes to `out`
  Input out;

  TERRACE_INLINE int pitch() const { return layer.cache.head_size + 8; }
  TERRACE_INLINE int shared_bytes() const {
    return (kQueries + kChunk) * pitch() * 2 + kQueries * ((kChunk + 8) * 6 + 4);
  }
};

/// Grid: (row, tile of the output).
struct MergeSplits : Bounds<4> {
  static constexpr const char* kName = "merge_splits";
  static constexpr int kSharedBytes = kMaxTeams * 32 * 4;
  AttentionLayer layer;
  AttentionSplits splits;
  Input out;
  /// The next kernel has no room to start early, so the blocks of the first row each send for a part of its weights.
  const std::byte* next;
  int next_part;
};

// ---- Experts

/// A row's router logits, and after them the shared expert's gate.
struct RouterLogits {
  static constexpr int kMostPlanes = 4;
  Columns values;  ///< by row, then plane
  int planes;
  int experts, used;

  TERRACE_INLINE int shared_gate() const { return round_up(experts, kTileRows); }
  /// The shared memory that a team needs to choose.
  TERRACE_INLINE int shared_bytes() const { return (3 * shared_gate() + 4 * 32) * 4; }
};

struct DecodeExperts {
  ExpertBank bank;
  Matrix shared[3];
  Input hidden, shared_hidden;  ///< `hidden` by row, then choice
  Choice* choices;              ///< by row: the routed experts, then the shared one
  const float* computed;        ///< the results of choices that have no slot, by row and choice
};

/// Grid: (row).
struct Choose : Bounds<8> {
  static constexpr const char* kName = "choose";
  DecodeExperts experts;
  RouterLogits logits;
  int* uses;  ///< by expert, to be counted up
};

/// The hidden values. Grid: (choice, row, tile), so that rows with one expert find its weights in the cache.
struct ExpertsUp : DecodeProductBounds {
  static constexpr const char* kName = "experts_up";
  DecodeExperts experts;
  Crew crew;
  Input x;
  int down_part, shared_down_part;  ///< the bytes of `down` that each block prefetches
};

/// Grid: (row, tile).
struct ExpertsDown : DecodeProductBounds {
  static constexpr const char* kName = "experts_down";
  DecodeExperts experts;
  Crew crew;
  Columns out;
};

// ---- Sampling

/// Rows of logits, dealt out to `count` parts a tile at a time, since likely tokens are often neighbours.
struct LogitParts {
  static constexpr int kTilesAbreast = 4;
  Columns logits;
  int vocabulary;
  int tiles, count;
  const int32_t* listed;  ///< by output: which of the vocabulary's tiles the row has, if not all
};

inline constexpr uint32_t kNanKey = ~0U;

/// The best of a part, with ties going to the lower token.
struct alignas(16) Candidate {
  uint32_t key;  ///< ordered like the logits, with NaN largest
  int32_t token;
  float total;  ///< Σ exp(logit - the best)

  TERRACE_INLINE float logit() const { return float_from_bits(key >> 31 != 0 ? key ^ 0x80000000U : ~key); }
};

/// Writes the results that are not null, by output and part. Grid: (parts over teams, output).
struct FindBest : Bounds<4> {
  static constexpr const char* kName = "find_best";
  LogitParts parts;
  bool weighs;  ///< whether totals are wanted
  Candidate* best;
  int32_t* best_tiles;
};

struct PartLeaders {
  static constexpr int kMost = 63;
  struct alignas(8) Entry {
    float logit;
    int32_t token;
  };
  int count;  ///< of all, whether or not they found room
  Entry at[kMost];
};

/// Lists the tokens whose keys reach `least_key`, in no order. Grid: (parts over teams).
struct FindLeaders : Bounds<4> {
  static constexpr const char* kName = "find_leaders";
  static constexpr int kSharedBytes = kMaxTeams * 4;
  LogitParts parts;
  int output;
  uint32_t least_key;
  PartLeaders* found;
};

}  // namespace terrace::gpu::kernels
