#pragma once

// What the kernels of the expert tiers take. In a decode step's layer, Dispatch and Resolve run between the choice of
// experts and their products. Carry runs beside the whole step, and Fetch wherever experts move outside a decode step.

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

/// Copies a table between mapped and device memory, without queueing behind the copy engine's work. Grid: (any).
struct CopyTable : Bounds<8> {
  static constexpr const char* kName = "copy_table";
  const std::byte* from;
  std::byte* to;
  int bytes;  ///< a multiple of 16
};

// ---- Moving experts

/// The link is fast only for whole lines of this size.
inline constexpr int kLineBytes = 128;

/// Shared memory in which a block holds rows as a file stores them, a turn at a time.
struct RowStage {
  static constexpr int kMostBytes = 36 << 10;
  int bytes = kMostBytes;

  TERRACE_INLINE int shared_bytes() const { return bytes + 2 * kLineBytes; }
  TERRACE_INLINE int turn_rows(const Piece& piece) const {
    const int fitting = bytes / piece.row_bytes;
    return fitting < kTileRows ? fitting : fitting / kTileRows * kTileRows;
  }
};

/// An expert on its way from the file's layout, wherever that lies, into a slot.
struct Move {
  Piece parts[3];
  int32_t* blocks_done;     ///< if set, counts from zero and back to it, and the last block sets the next two
  const std::byte** entry;  ///< to the slot
  uint32_t* done;           ///< to 1, for the host
};

/// Grid: (part of a move, `abreast`).
struct Fetch : Bounds<8, 4> {
  static constexpr const char* kName = "fetch";
  const Move* moves;
  int count, abreast;
  RowStage stage;
  const uint32_t* pause;  ///< if set, a flag during which the link is left to others
};

/// An expert on its way back from a slot to RAM, where it gets the file's layout again.
struct Return {
  static constexpr int kBlocks = 16;
  Piece parts[3];
  std::byte* to[3];        ///< their sources, to be written
  uint32_t done[kBlocks];  ///< each block sets its own to 1, for the host
};

/// Grid: (`Return::kBlocks`).
struct WriteBack : Bounds<4, 8> {
  static constexpr const char* kName = "write_back";
  Return* returns;
  int count;
  RowStage stage;
};

// ---- Guessing the next layer's misses

inline constexpr int kMostGuesses = 6;

/// Part of a guess for the layer with this ticket. It is read and written in one access.
struct alignas(16) Chunk {
  static constexpr int kBytes = 8 << 10;
  const std::byte* from;
  int32_t bytes;
  uint32_t ticket;
};

/// How guessed experts of one layer lie in the depot: in the file's layout, each part at its place within a line.
struct DepotLayout {
  int part_bytes[3];

  TERRACE_INLINE int part_chunks(int part) const { return ceil_div(part_bytes[part] + kLineBytes, +Chunk::kBytes); }
  TERRACE_INLINE int expert_chunks() const { return part_chunks(0) + part_chunks(1) + part_chunks(2); }
  TERRACE_INLINE int first_chunk(int guess, int part) const {
    return guess * expert_chunks() + (part > 0 ? part_chunks(0) : 0) + (part > 1 ? part_chunks(1) : 0);
  }
};

/// Who has the link. A layer's misses come first, then the guesses for the next, and then the cache's own copies.
struct Link {
  static constexpr int kMostCarriers = 32;
  uint32_t reached;  ///< the ticket of the latest `Dispatch`
  uint32_t open;     ///< the ticket whose guesses may be carried now, or 0
  uint32_t busy;     ///< the cache's own copies pause for this
  int32_t blocks_done;
  int32_t guesses[kMostGuesses];  ///< the likeliest first, and then -1
  /// For each block of `Carry`, a ticket in the high half and the first of its chunks that it has yet to bring.
  uint64_t progress[kMostCarriers];
};

/// Device memory that holds the guesses for one layer. Chunk i lands at `memory + i * Chunk::kBytes`.
struct Depot {
  Link* link;
  Chunk* chunks;
  std::byte* memory;
  int most_chunks, carriers;
};

/// Brings guesses to the depot while the link is idle, until the step reaches `last_ticket`. Nothing waits for it, so
/// it may run late or not at all. It takes few registers, to fit beside the step's kernels. Grid: (carrier).
struct Carry : Bounds<4, 16> {
  static constexpr const char* kName = "carry";
  static constexpr int kSharedBytes = 32;
  Depot depot;
  uint32_t last_ticket;
  uint64_t patience;  ///< in nanoseconds, for each chunk
};

/// A layer after this one, whose router was applied to this one's rows.
struct LaterLayer {
  const std::byte* const* slots;    ///< null if there is none to guess for
  const std::byte* const* sources;  ///< by expert, then part; null for those that the link cannot fetch
  int first_logit, experts, used;
  DepotLayout layout;
};

// ---- Guessing what later layers need from the disk

/// In mapped memory, which the host has zeroed. It is one word, so that the host needs no flag to know it is whole.
struct PostedGuess {
  static constexpr int kForLayer = 16;
  int16_t expert;  ///< or -1
  int16_t votes;   ///< never 0 once it is posted. See `ops::ExpertGuess`
};

/// Posts the choices that neither the cache has nor the link can fetch. Grid: (later layer).
struct Foresee : Bounds<8> {
  static constexpr const char* kName = "foresee";
  static constexpr int kMostLayers = 3;
  RouterLogits logits;
  int rows;
  LaterLayer layers[kMostLayers];
  uint32_t* posted;  ///< a `PostedGuess` each, by layer and then votes
};

// ---- A layer's misses

/// The time from a layer's request until each side has done its misses, in any unit.
struct SplitCosts {
  float link_start, link_expert;
  float host_start, host_expert;
  float host_row;  ///< for each row of an expert after its first

  /// How many of the misses, up to `most`, the link should take so that the later side ends soonest. It takes the
  /// first, of which so many have been `carried` already. Miss i has `rows[i]` rows.
  TERRACE_INLINE int fetches(const int* rows, int misses, int most, float carried = 0) const {
    int count = misses;
    // The host takes one more for as long as it would end that one no later than the link.
    for (float host = host_start; count > 0; --count) {
      host += host_expert + host_row * static_cast<float>(rows[count - 1] - 1);
      if (count <= most && host > link_start + link_expert * (static_cast<float>(count) - carried)) break;
    }
    return count;
  }
};

/// What a decode step knows of a pool of slots.
struct PoolState {
  SplitCosts costs;
  int32_t spares;
  int32_t taken;  ///< in this step: a slot is filled once, so no cache can hold its old contents
};

/// A decode step's hand-off, as the device keeps it. Layer l's request and answer have the number `ticket + l`.
struct HandOff {
  uint32_t ticket;
  int32_t looks_ahead;
  int32_t fetches, host_has_work;  ///< in the latest layer
  int32_t gave_up;
};

/// In mapped memory. Each flag has one writer and its own cache lines.
struct Flags {
  alignas(128) uint32_t requested;
  alignas(128) uint32_t answered;
  alignas(128) uint32_t gave_up;
};

/// Where one of a row's experts runs: in the cache, on the host, or in the spare slot of that number.
struct Placement {
  static constexpr int16_t kCache = -1, kHost = -2;
  int16_t expert, place;
};

struct LayerReport {
  uint32_t requested_at, fetched_at, answered_at;  ///< in nanoseconds
  float carried, carried_misses;                   ///< the experts in the depot, and those of them that were wanted
};

/// A layer's entry in the journal, which the host reads after the step.
struct JournalEntry {
  LayerReport* report;
  Placement* placements;  ///< by pair
  Columns logits;         ///< the router's
};

/// A miss that the link takes.
struct Miss {
  static constexpr int32_t kNotCarried = 1 << 30;
  Piece parts[3];
  int32_t depot_offsets[3];
};

/// What the kernels of a layer's hand-off share. A pair is a row and one of its routed choices.
struct Exchange {
  HandOff* state;
  Flags* flags;
  Choice* choices;
  Miss* misses;
  JournalEntry journal;
  int layer, rows, used, width;

  TERRACE_INLINE int pairs() const { return rows * used; }
  TERRACE_INLINE Choice& choice(int pair) const { return choices[pair + pair / used]; }
};

/// Gives some misses spare slots and lists them, and asks the host for the others. Grid: one block.
struct Dispatch : Bounds<24> {
  static constexpr const char* kName = "dispatch";
  Exchange exchange;
  Depot depot;
  DepotLayout layout;
  int experts;
  PoolState* pool;
  std::byte* const* spares;
  Piece formats[3];                 ///< without addresses
  int64_t offsets[3];               ///< of each part in a slot
  const std::byte* const* sources;  ///< by expert, then part; null for those that only the host can take
  const float* x;
  float* host_x;
  Placement* host_placements;
  bool last;  ///< of the step, which the host hears of even if it has no work

  TERRACE_INLINE int shared_bytes() const { return (5 * experts + kMostGuesses + 3) * 4; }
};

/// Waits for the host, and takes its results. Grid: one block.
struct Collect : Bounds<8> {
  static constexpr const char* kName = "collect";
  Exchange exchange;
  uint64_t patience;     ///< in nanoseconds
  const float* results;  ///< by pair
  float* computed;       ///< likewise

  TERRACE_INLINE int shared_bytes() const { return (exchange.pairs() + 1) * 4; }
};

/// Fetches the listed misses, from the depot as far as it has them. Its first row of blocks has a chore each.
/// Grid: (part of a miss or chore, 1 + `abreast`).
struct Resolve : Bounds<8, 4> {
  static constexpr const char* kName = "resolve";
  enum Chore { kCollect, kGuess, kNoteLogits, kChores };
  Collect collect;
  bool collects;  ///< if not, a `Collect` follows
  int abreast;
  Depot depot;
  RouterLogits logits;
  LaterLayer next;
};

using TierKernels = List<CopyTable, Fetch, WriteBack, Carry, Foresee, Dispatch, Collect, Resolve>;

}  // namespace terrace::gpu::kernels
