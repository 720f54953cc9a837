#pragma once

// Bringing the indexer's blocks from pages in RAM: to slots for a decode step, and to the stage for a prompt.
//
// Slots are replaced by the clock rule. A hand goes round them, and takes those that no step has read since it last
// passed. A block that gets none is read where it lies, so no choice made here changes a result.

#include "backend/gpu/kernels/cache_arguments.h"
#include "backend/gpu/kernels/indexer.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE int slot_line(const KvCache& cache, int block_tokens, int slot, int head, int position) {
  return (slot * cache.heads + head) * block_tokens + position % block_tokens;
}

/// The number of a line of the pages, or the complement of that of its copy in a slot. Not before `await_inputs`.
template <class Task>
TERRACE_DEVICE int find_line(const Versatile<Task>& task, const RowPlace& place, int head, int position) {
  const AttentionLayer& layer = task.layer;
  const BlockKeys& blocks = layer.indexer.keys;
  const int32_t* pages = layer.step.pages + place.pages;
  int entry = 0;
  if (task.slots.directory != nullptr) {
    const int block = position / blocks.block_tokens;
    if (block < complete_blocks(layer.indexer, place.position))
      entry = task.slots.directory[blocks.number(pages, block)];
  }
  return entry > 0 ? ~slot_line(layer.cache, blocks.block_tokens, entry - 1, head, position)
                   : layer.cache.line(pages, head, position);
}

template <class Task>
TERRACE_DEVICE const uint16_t* found_line(const Versatile<Task>& task, bool values, int line) {
  const KvCache& cache = task.layer.cache;
  const uint16_t *pages = values ? cache.values : cache.keys, *slots = values ? task.slots.values : task.slots.keys;
  return (line < 0 ? slots : pages) + int64_t{line < 0 ? ~line : line} * cache.line_pitch();
}

class BlockPlacer {
 public:
  TERRACE_DEVICE BlockPlacer(const PlaceBlocks& task, std::byte* shared)
      : task_(task),
        slots_(task.slots),
        spare_(carve<int>(shared, PlaceBlocks::kMaxTeams)),
        missing_(carve<int>(shared, 1)),
        progress_(carve<int>(shared, 2)) {}

  /// A block is whole again only after its last token is written, so the others need no care.
  TERRACE_DEVICE void forget_written() const {
    const BlockKeys& blocks = task_.indexer.keys;
    for (int row = thread(); row < task_.rows; row += threads()) {
      const RowPlace place = task_.step.rows[row];
      if ((place.position + 1) % blocks.block_tokens != 0) continue;
      slots_.directory[blocks.number(task_.step.pages + place.pages, place.position / blocks.block_tokens)] = 0;
    }
  }

  TERRACE_DEVICE void place() {
    clock_ = *slots_.clock;
    clock_.step = clock_.step % 0x7fffffffU + 1;
    clock_.arrivals = 0;
    if (thread() == 0) *missing_ = 0;
    block_sync();
    list_missing();
    const int missing = *missing_;
    const int usable = least(slots_.count, *task_.reached_pages * task_.indexer.keys.page_blocks());
    // Two rounds reach every slot that this step does not read.
    TERRACE_KEEP_LOOP
    for (int passed = 0; clock_.arrivals < missing && passed < 2 * usable;) {
      const int moved = move_hand(missing, least(threads(), usable - clock_.hand));
      clock_.hand = (clock_.hand + moved) % usable;
      passed += moved;
    }
    wanted_ += block_prefix(wanted_, spare_);
    found_ += block_prefix(found_, spare_);
    if (thread() < threads() - 1) return;
    *slots_.clock = clock_;
    task_.counts->wanted += wanted_;
    task_.counts->found += found_;
    task_.counts->fetched += clock_.arrivals;
  }

 private:
  /// Calls `visit(claim, arrival)` for each whole block of each row. Claims are negative, and all differ.
  template <class Visit>
  TERRACE_DEVICE void for_each_seen(Visit visit) const {
    const IndexerLayer& indexer = task_.indexer;
    TERRACE_KEEP_LOOP
    for (int i = thread(); i < task_.rows * indexer.blocks; i += threads()) {
      const int row = i / indexer.blocks, rank = i % indexer.blocks;
      const RowPlace place = task_.step.rows[row];
      const int complete = complete_blocks(indexer, place.position);
      if (rank >= complete) continue;
      const int block = complete > indexer.blocks ? indexer.selected[i] : rank;
      visit(~i, BlockArrival{row, block, indexer.keys.number(task_.step.pages + place.pages, block), 0});
    }
  }

  /// All rows that miss a block write a claim in its entry. Whichever claim stays there lists it.
  TERRACE_DEVICE void list_missing() {
    for_each_seen([&](int claim, const BlockArrival& seen) {
      const int entry = slots_.directory[seen.number];
      ++wanted_;
      if (entry > 0) {
        ++found_;
        slots_.uses[entry - 1] = clock_.step;
      } else {
        slots_.directory[seen.number] = claim;
      }
    });
    block_sync();
    for_each_seen([&](int claim, const BlockArrival& seen) {
      if (slots_.directory[seen.number] == claim) task_.arrivals[count_up(missing_)] = seen;
    });
    block_sync();
  }

  /// Passes up to `reach` slots, a thread for each, and stops at the last that is needed. Returns how many it passed.
  TERRACE_DEVICE int move_hand(int missing, int reach) {
    const int slot = clock_.hand + thread();
    const uint32_t use = thread() < reach ? slots_.uses[slot] : clock_.step;
    const int takes = use == 0 ? 1 : 0, rank = clock_.arrivals + block_prefix(takes, spare_);
    if (thread() < reach && rank < missing) {
      if (takes != 0) give(slot, task_.arrivals[rank]);
      if (use != clock_.step) slots_.uses[slot] = takes != 0 ? clock_.step : 0;
      if (thread() == reach - 1 || rank + takes == missing) {
        progress_[0] = rank + takes;
        progress_[1] = thread() + 1;
      }
    }
    block_sync();
    clock_.arrivals = progress_[0];
    return progress_[1];
  }

  /// The slot's last block may have been forgotten since, and have another slot by now.
  TERRACE_DEVICE void give(int slot, BlockArrival& arrival) const {
    if (int32_t& entry = slots_.directory[slots_.owners[slot]]; entry == slot + 1) entry = 0;
    slots_.owners[slot] = arrival.number;
    slots_.directory[arrival.number] = slot + 1;
    arrival.slot = slot;
  }

  const PlaceBlocks& task_;
  const BlockSlots& slots_;
  int *spare_, *missing_, *progress_;
  BlockSlots::Clock clock_{};
  int wanted_ = 0, found_ = 0;
};

TERRACE_DEVICE void run(const PlaceBlocks& task, std::byte* shared) {
  BlockPlacer placer(task, shared);
  await_inputs();
  placer.forget_written();
  if (task.arrivals != nullptr) placer.place();
}

/// Copies `tokens` tokens from `first` on, each head to line `line_of(head, position)`. Neighbouring threads read
/// neighbouring bytes, which the link carries in large packets.
template <class LineOf>
TERRACE_DEVICE void copy_tokens(const KvCache& cache, const int32_t* pages, int first, int tokens, uint16_t* keys,
                                uint16_t* values, LineOf line_of) {
  const int pitch = cache.line_pitch(), octets = pitch / 8;
  TERRACE_KEEP_LOOP
  for (int i = thread(); i < cache.heads * tokens * octets; i += threads()) {
    const int head = i / octets / tokens, position = first + i / octets % tokens, column = i % octets * 8;
    const int64_t from = int64_t{cache.line(pages, head, position)} * pitch + column;
    const int64_t to = int64_t{line_of(head, position)} * pitch + column;
    const Words4 key = load<Words4>(cache.keys + from), value = load<Words4>(cache.values + from);
    store(keys + to, key);
    store(values + to, value);
  }
}

TERRACE_DEVICE void run(const FetchBlocks& task, std::byte* /*shared*/) {
  await_inputs();
  const int count = task.slots.clock->arrivals, tokens = task.block_tokens;
  TERRACE_KEEP_LOOP
  for (int i = block_x(); i < count; i += blocks_x()) {
    const BlockArrival arrival = task.arrivals[i];
    copy_tokens(task.cache, task.step.pages + task.step.rows[arrival.row].pages, arrival.block * tokens, tokens,
                task.slots.keys, task.slots.values,
                [&](int head, int position) { return slot_line(task.cache, tokens, arrival.slot, head, position); });
  }
}

TERRACE_DEVICE void run(const MarkBlocks& task, std::byte* /*shared*/) {
  await_inputs();
  const int32_t* selected = task.indexer.selected + int64_t{task.first_row + block_x()} * task.indexer.blocks;
  for (int i = thread(); i < task.indexer.blocks; i += threads()) task.marks.by_block[selected[i]] = task.marks.mark;
}

TERRACE_DEVICE void run(const StageBlocks& task, std::byte* /*shared*/) {
  const RowPlace start = task.step.rows[task.first_row];
  const int32_t* pages = task.step.pages + start.pages;
  const int first = block_x() * task.block_tokens, end = start.position + start.after + 1;
  await_inputs();
  if (block_x() < task.first_unmarked && task.marks.by_block[block_x()] != task.marks.mark) return;
  copy_tokens(task.cache, pages, first, least(task.block_tokens, end - first), task.stage.keys, task.stage.values,
              [&](int head, int position) { return task.stage.line(pages, head, position); });
}

}  // namespace terrace::gpu::kernels
