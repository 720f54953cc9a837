#pragma once

// What the held kernels take. They are twins of decode kernels that copy their weights to shared memory instead of to
// registers. That leaves them small enough to start, and to fetch, while the kernels before them still run.

#include "backend/gpu/kernels/cache_arguments.h"

namespace terrace::gpu::kernels {

inline constexpr int kMostHeldTeams = 12;
/// Shared memory starts with what the teams' copies need.
inline constexpr int kCopierBytes = 384;

// ---- BF16 on matrix units

/// An input is split into two bf16, which hold 16 of its bits. These lie in two lines, padded to start in other banks.
TERRACE_INLINE constexpr int line_bytes(int columns) { return 2 * columns + 16; }

/// Some columns of one tile, of which each team takes `kTeamColumns`.
struct HeldSlice {
  static constexpr int kTeamColumns = 128, kCellBytes = 2 * line_bytes(kTeamColumns);
  int columns;

  TERRACE_INLINE int teams() const { return ceil_div(columns, +kTeamColumns); }
  TERRACE_INLINE int weight_bytes() const { return 2 * kTileRows * columns; }
  TERRACE_INLINE int row_bytes() const { return teams() * kCellBytes; }
};

/// The shape of Flash-Next's hyper-connections, which the held kernels are compiled for. A step waits for each of their
/// instructions, and constants save a third of them.
struct HeldHyper {
  static constexpr int kStreams = 4, kWidth = 2560, kRank = 320;
  static constexpr int kPitch = line_bytes(kRank);

  /// `HyperUp` holds a tile for each stream, of which each of two teams takes half the inputs.
  static TERRACE_INLINE int weight_bytes() { return 2 * kTileRows * kRank * kStreams; }
  /// A row has its lines, and for each stream a tile of normalised values and two of sums.
  static TERRACE_INLINE int row_bytes() { return 2 * kPitch + 3 * kStreams * kTileRows * 4; }
};

/// A block takes all rows, `pass_rows` at a time, so its grid has no groups of rows. `HyperDown` has no extra block.
/// `kRows` is the most that `pass_rows` may be, and changes no bit.
template <class Task, int kRowCount>
struct Held : std::conditional_t<kRowCount == 1, Bounds<kMostHeldTeams, 5>, Bounds<16, 2>> {
  static constexpr int kRows = kRowCount;
  static constexpr auto kNameText = joined(Task::kName, kRows == 1 ? "_held" : "_held_rows");
  static constexpr const char* kName = kNameText.data();
  Task task;
  int pass_rows;
};

// ---- Quantised experts

/// A team's room for weights, which it fills with `spans` at a time.
struct Holding {
  int spans, bytes;
};

/// The shared expert's teams may need more room than the others. Codebooks are held too.
struct HeldRooms {
  Holding routed, shared;
  int codebook_bytes;
};

/// Gate and up each have `members` teams, which take `depth` spans.
struct HeldExpertsUp : Bounds<11, 3> {
  static constexpr int kMostMembers = 5;
  static constexpr const char* kName = "experts_up_held";
  static constexpr bool kReleasesLate = true;  ///< it calls `release_next` itself
  ExpertsUp task;
  HeldRooms rooms;
  int members, depth;
  int rehearsing_tiles;  ///< those whose blocks start early

  TERRACE_INLINE int inputs_at() const { return kCopierBytes + rooms.codebook_bytes; }
  TERRACE_INLINE int sums_at() const { return inputs_at() + members * depth * static_cast<int>(sizeof(RoundedSpan)); }
  TERRACE_INLINE int weights_at() const { return round_up(sums_at() + 2 * members * depth * kTileRows * 4, 128); }
};

/// Each team takes `depth` spans of one choice.
struct HeldDownPlan {
  static constexpr int kMostChoices = 11;
  ExpertsDown task;
  HeldRooms rooms;
  int spans;  ///< the most of any choice
  int depth;
  int rehearsing_tiles;

  TERRACE_INLINE int choices() const { return task.experts.bank.used + 1; }
  TERRACE_INLINE int inputs_at() const { return kCopierBytes + rooms.codebook_bytes; }
  TERRACE_INLINE int results_at() const {
    return inputs_at() + choices() * spans * static_cast<int>(sizeof(RoundedSpan));
  }
  /// The second team's sums, a tile for each span.
  TERRACE_INLINE int sums_at() const { return results_at() + choices() * kTileRows * 8; }
  TERRACE_INLINE int weights_at() const {
    return round_up(sums_at() + choices() * (spans - depth) * kTileRows * 4, 128);
  }
};

/// Each choice has one team or two. It must follow `HeldExpertsUp`, which lets it read the choices before it waits.
template <int kMembers>
struct HeldExpertsDown : HeldDownPlan, std::conditional_t<kMembers == 1, Bounds<12, 2>, Bounds<32>> {
  static constexpr const char* kName = kMembers == 1 ? "experts_down_held" : "experts_down_paired";
};

// ---- Attention

/// `Attend` for a decode step. Grid: (row, cached head and group of its heads, split).
struct HeldAttend : Bounds<16, 2> {
  static constexpr const char* kName = "attend_held";
  static constexpr int kQueries = Attend::kQueries, kChunk = Attend::kChunk, kScorePitch = kChunk + 8;
  AttentionLayer layer;
  AttentionSplits splits;
  bool rehearses;

  TERRACE_INLINE int pitch() const { return layer.cache.head_size + 8; }
  TERRACE_INLINE int shared_bytes() const {
    return (kQueries + 2 * kChunk) * pitch() * 2 + kQueries * (kScorePitch * 10 + 4);
  }
};

using HeldKernels = List<Held<DecodeProduct, 1>, Held<DecodeProduct, ops::kMaxWindow>, Held<HyperDown, 1>,
                         Held<HyperDown, ops::kMaxWindow>, Held<HyperUp, 1>, Held<HyperUp, ops::kMaxWindow>,
                         HeldExpertsUp, HeldExpertsDown<1>, HeldExpertsDown<2>, HeldAttend, Versatile<HeldAttend>>;

}  // namespace terrace::gpu::kernels
