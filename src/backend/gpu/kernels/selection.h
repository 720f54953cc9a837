#pragma once

// Choosing a row's blocks by their scores. These are never negative, so their bits sort as they do, with NaN on top.

#include "backend/gpu/kernels/indexer.h"

namespace terrace::gpu::kernels {

/// A row's scores. Each team has a stretch of them, and its lanes read four each, side by side.
class ScoreKeys {
 public:
  TERRACE_DEVICE ScoreKeys(const float* scores, int count)
      : scores_(scores), first_(team() * stretch(count)), end_(least(first_ + stretch(count), count)) {}

  /// Calls `visit(first block, four keys)` in order, in all lanes together. Keys past the end are 0, and as the last of
  /// the lowest they are never taken.
  template <class Visit>
  TERRACE_DEVICE void for_each(Visit visit) const {
    TERRACE_KEEP_LOOP
    for (int start = first_; start < end_; start += kAhead * kTeamKeys) {
      Words4 keys[kAhead] = {};
      TERRACE_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int block = start + i * kTeamKeys + 4 * lane();
        if (block < end_) keys[i] = load<Words4>(scores_ + block);
      }
      TERRACE_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        if (start + i * kTeamKeys >= end_) break;
        const int block = start + i * kTeamKeys + 4 * lane();
        TERRACE_UNROLL
        for (int k = 1; k < 4; ++k) keys[i].at[k] = block + k < end_ ? keys[i].at[k] : 0;
        visit(block, keys[i]);
      }
    }
  }

 private:
  /// One block has to read them all, so it keeps many loads under way.
  static constexpr int kAhead = 6, kTeamKeys = 4 * 32;

  TERRACE_DEVICE static int stretch(int count) {
    return round_up(ceil_div(count, +SelectBlocks::kMaxTeams), +kTeamKeys);
  }

  const float* scores_;
  int first_, end_;
};

/// The score of the last block to be taken, and how many blocks with that score are taken.
struct Cutoff {
  uint32_t key;
  int ties;
};

/// Finds it eleven bits at a time.
TERRACE_DEVICE Cutoff find_cutoff(const ScoreKeys& keys, int wanted, int* bins, int* spare) {
  constexpr int kBins = SelectBlocks::kBins, kEach = kBins / (32 * SelectBlocks::kMaxTeams);
  uint32_t prefix = 0;
  TERRACE_KEEP_LOOP
  for (int shift = 22; shift >= 0; shift -= 11) {
    for (int i = 0; i < kEach; ++i) bins[kEach * thread() + i] = 0;
    block_sync();
    keys.for_each([&](int /*block*/, const Words4& four) {
      TERRACE_UNROLL
      for (const uint32_t key : four.at) {
        if (const uint32_t digit = (key ^ prefix) >> shift; digit < kBins) count_up(bins + (kBins - 1 - digit));
      }
    });
    block_sync();
    int own = 0;
    for (int i = 0; i < kEach; ++i) own += bins[kEach * thread() + i];
    int above = block_prefix(own, spare);
    for (int bin = kEach * thread(); bin < kEach * (thread() + 1); above += bins[bin++]) {
      if (above < wanted && wanted <= above + bins[bin]) {
        spare[32] = kBins - 1 - bin;
        spare[33] = wanted - above;
        spare[34] = bins[bin];
      }
    }
    block_sync();
    prefix |= static_cast<uint32_t>(spare[32]) << shift;
    wanted = spare[33];
    // If the whole bin is taken, its least key serves as well as the true cutoff.
    if (wanted == spare[34]) break;
  }
  return {prefix, wanted};
}

/// How many keys are above a cutoff, and how many on it.
struct Tally {
  int above = 0, ties = 0;

  TERRACE_DEVICE void add(const Words4& four, uint32_t cutoff) {
    TERRACE_UNROLL
    for (const uint32_t key : four.at) {
      above += key > cutoff ? 1 : 0;
      ties += key == cutoff ? 1 : 0;
    }
  }
};

/// By a whole team, for its next keys: lists those that are taken, after the `earlier` ones.
TERRACE_DEVICE void list_taken(int block, const Words4& four, const Cutoff& cutoff, Tally& earlier, int32_t* selected) {
  Tally own;
  own.add(four, cutoff.key);
  const int both = own.ties << 16 | own.above, through = sum_through(both), all = from_lane(through, 31);
  int above = earlier.above + ((through - both) & 0xffff), ties = earlier.ties + ((through - both) >> 16);
  TERRACE_UNROLL
  for (int k = 0; k < 4; ++k) {
    const bool is_above = four.at[k] > cutoff.key, is_tie = four.at[k] == cutoff.key;
    if (is_above || (is_tie && ties < cutoff.ties)) selected[above + least(ties, cutoff.ties)] = block + k;
    above += is_above ? 1 : 0;
    ties += is_tie ? 1 : 0;
  }
  earlier = {earlier.above + (all & 0xffff), earlier.ties + (all >> 16)};
}

TERRACE_DEVICE void run(const SelectBlocks& task, std::byte* shared) {
  const IndexerLayer& indexer = task.indexer;
  const int row = task.first_row + block_x(), count = complete_blocks(indexer, task.step.rows[row].position);
  await_inputs();
  if (count <= indexer.blocks) return;
  const ScoreKeys keys(task.scores.row(block_x()), count);
  int *bins = carve<int>(shared, SelectBlocks::kBins), *spare = carve<int>(shared, 64);
  const Cutoff cutoff = find_cutoff(keys, indexer.blocks, bins, spare);

  Tally own;
  keys.for_each([&](int /*block*/, const Words4& four) { own.add(four, cutoff.key); });
  Tally earlier{from_lane(block_prefix(own.above, spare), 0), from_lane(block_prefix(own.ties, spare), 0)};
  int32_t* selected = indexer.selected + int64_t{row} * indexer.blocks;
  keys.for_each([&](int block, const Words4& four) { list_taken(block, four, cutoff, earlier, selected); });
}

}  // namespace terrace::gpu::kernels
