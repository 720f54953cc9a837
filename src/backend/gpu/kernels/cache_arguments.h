#pragma once

// What the kernels for the other two kinds of cache take: one of int8 codes, and one whose pages lie in RAM.

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

/// The twin of a kernel for a cache of codes. It widens them to f16 in shared memory, and is otherwise the same.
template <class Task>
struct Coded : Task {
  static constexpr auto kNameText = joined(Task::kName, "_int8");
  static constexpr const char* kName = kNameText.data();
};

/// A device's copies of some of the indexer's blocks, for a layer whose pages lie in RAM.
struct BlockSlots {
  uint16_t *keys = nullptr, *values = nullptr;  ///< lines, by slot, head and token
  int32_t* directory = nullptr;                 ///< by `BlockKeys::number`: one more than its slot, if positive
  int32_t* owners = nullptr;                    ///< by slot: the block that it was last given to
  uint32_t* uses = nullptr;                     ///< by slot: the last step that read it, or 0 once the hand has passed
  int count = 0;

  struct Clock {
    uint32_t step;
    int hand;
    int arrivals;  ///< of that step
  }* clock = nullptr;
};

/// The twin of a kernel that gathers a row's keys, for every cache but f16 pages on the device. It asks at run time
/// whether they are codes and whether there are slots, so that one more kernel serves for three.
template <class Task>
struct Versatile : Task {
  static constexpr auto kNameText = joined(Task::kName, "_versatile");
  static constexpr const char* kName = kNameText.data();
  BlockSlots slots;
};

/// A block that a row sees, on its way to a slot.
struct alignas(16) BlockArrival {
  int row, block, number, slot;
};

/// Counts from the start. See ops::KvTraffic.
struct BlockCounts {
  int64_t wanted, found, fetched;
};

/// Forgets the blocks that the step has written. With `arrivals`, it then gives slots to those that its rows see, as
/// far as there is room. Grid: one block, so that barriers order all its work.
struct PlaceBlocks : Bounds<16> {
  static constexpr const char* kName = "place_blocks";
  static constexpr int kSharedBytes = (kMaxTeams + 3) * 4;
  StepLayout step;
  IndexerLayer indexer;
  BlockSlots slots;
  int rows;
  const int32_t* reached_pages;  ///< only as many slots are in use as these pages have blocks
  BlockArrival* arrivals;
  BlockCounts* counts;
};

/// Copies the arrivals to their slots. Grid: (any).
struct FetchBlocks : Bounds<8, 4> {
  static constexpr const char* kName = "fetch_blocks";
  StepLayout step;
  KvCache cache;
  BlockSlots slots;
  int block_tokens;
  const BlockArrival* arrivals;
};

/// The blocks of one sequence that hold `mark` are wanted.
struct BlockMarks {
  uint32_t* by_block;
  uint32_t mark;
};

/// Marks the blocks that a prompt's rows have selected. Grid: (row).
struct MarkBlocks : Bounds<4> {
  static constexpr const char* kName = "mark_blocks";
  IndexerLayer indexer;
  int first_row;
  BlockMarks marks;
};

/// Copies a run's marked blocks, and all from `first_unmarked` on, to the same pages of `stage`. Grid: (block).
struct StageBlocks : Bounds<8, 4> {
  static constexpr const char* kName = "stage_blocks";
  StepLayout step;
  KvCache cache, stage;
  int block_tokens;
  int first_row, first_unmarked;
  BlockMarks marks;
};

}  // namespace terrace::gpu::kernels
