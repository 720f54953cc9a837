#pragma once

// How the blocks of a wide product share its items, and how a block's teams pass stages to each other.

#include "backend/gpu/kernels/quads.h"
#include "backend/gpu/kernels/wide_arguments.h"
#include "backend/gpu/lanes/cuda_wide_tiles.h"

#ifdef TERRACE_WIDE_TILES
namespace terrace::gpu::kernels {

/// One team's place in a ring of stages, each of which is filled and then read.
class Ring {
 public:
  static constexpr int kBarrierBytes = 16;

  /// By the whole block, before a `block_sync`.
  TERRACE_DEVICE Ring(std::byte* start, int stages, int stage_bytes, std::byte* barriers, int fillers, int readers)
      : start_(start), barriers_(shared_address(barriers)), stages_(stages), stage_bytes_(stage_bytes) {
    if (thread() >= stages) return;
    Barrier{barriers_ + kBarrierBytes * thread()}.reset(fillers);
    Barrier{barriers_ + kBarrierBytes * thread() + 8}.reset(readers);
  }

  TERRACE_DEVICE Barrier filled() const { return {barriers_ + kBarrierBytes * stage_}; }
  TERRACE_DEVICE Barrier emptied() const { return {barriers_ + kBarrierBytes * stage_ + 8}; }

  TERRACE_DEVICE std::byte* wait_until_empty() const {
    emptied().wait(lap_ ^ 1);
    return start_ + stage_ * stage_bytes_;
  }

  TERRACE_DEVICE const std::byte* wait_until_full() const {
    filled().wait(lap_);
    return start_ + stage_ * stage_bytes_;
  }

  TERRACE_DEVICE void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    lap_ ^= 1;
  }

 private:
  std::byte* start_;
  uint32_t barriers_, lap_ = 0;
  int stages_, stage_bytes_, stage_ = 0;
};

struct Item {
  int group, expert, first, count;
};

/// A block's share of the items.
class Items {
 public:
  /// By the whole block, before a `block_sync`. Experts' batches differ in size, so each block takes consecutive items
  /// of the same total cost.
  static TERRACE_DEVICE void share_out(const WideWork& work, int* spare) {
    if (work.x.batches == nullptr) return;
    const auto cost = [&](int batch) {
      const int rows = work.x.batches[batch].count;
      return rows == 0 ? 0 : (round_up(rows, 16) + work.fixed_cost) / 8;
    };
    const int each = ceil_div(work.batches, threads()), first = thread() * each,
              end = least(first + each, work.batches);
    int own = 0;
    for (int batch = first; batch < end; ++batch) own += cost(batch) * work.groups;
    int before = block_prefix(own, spare + 3);
    if (thread() == threads() - 1) spare[2] = before + own;
    if (thread() < 2) spare[thread()] = 0;
    block_sync();
    const auto mark = [&](int block) { return static_cast<int>(int64_t{spare[2]} * block / blocks_x()); };
    const int marks[2] = {mark(block_x()), mark(block_x() + 1)};
    for (int batch = first; batch < end; ++batch) {
      const int item_cost = cost(batch), after = before + item_cost * work.groups;
      TERRACE_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (before < marks[i] && marks[i] <= after) {
          spare[i] = batch * work.groups + (marks[i] - before + item_cost / 2) / item_cost;
        }
      }
      before = after;
    }
  }

  TERRACE_DEVICE Items(const WideWork& work, const int* spare)
      : work_(work),
        index_(from_lane(routed() ? spare[0] : block_x(), 0)),
        end_(from_lane(routed() ? spare[1] : work.groups * work.batches, 0)) {}

  TERRACE_DEVICE bool done() const { return index_ >= end_; }
  TERRACE_DEVICE void advance() { index_ += routed() ? 1 : blocks_x(); }

  TERRACE_DEVICE Item item() const {
    const int inner = work_.batches_first ? work_.batches : work_.groups, slow = index_ / inner, fast = index_ % inner;
    const int group = work_.batches_first ? slow : fast, index = work_.batches_first ? fast : slow;
    if (routed()) {
      const ExpertBatch batch = work_.x.batches[index];
      return {group, batch.expert, batch.first, from_lane(batch.count, 0)};
    }
    const int first = index * work_.geometry.rows;
    return {group, -1, first, least(work_.geometry.rows, work_.x.count - first)};
  }

 private:
  TERRACE_DEVICE bool routed() const { return work_.x.batches != nullptr; }

  const WideWork& work_;
  int index_, end_;
};

/// The weight row that a tile's line holds. A lane has the sums of lines r and r + 8, which are then neighbouring
/// outputs. From r = 4 on they are swapped, so that the rows of eight lines lie in different banks.
TERRACE_DEVICE int row_of_line(int line) { return (line & 16) + (line & 7) * 2 + ((line >> 3 ^ line >> 2) & 1); }

}  // namespace terrace::gpu::kernels
#endif
