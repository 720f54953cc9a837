#pragma once

// What the two kernels of a prompt's flash attention share.
//
// A row takes its keys in chunks at fixed positions, and a chunk in which it sees none changes nothing. So its result
// does not depend on the rows that share its tile.

#include "backend/gpu/kernels/coded_lines.h"
#include "backend/gpu/kernels/indexer.h"
#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/lanes/tile_sums.h"

namespace terrace::gpu::kernels {

/// Consecutive queries of one cached head and one run, by row and then head. The longest blocks start first.
class QueryBlock {
 public:
  TERRACE_DEVICE QueryBlock(const FlashWork& work, int size)
      : work_(work),
        group_(work.layer.heads / work.layer.cache.heads),
        first_row_(work.layer.step.run_starts[block_z()]),
        start_(work.layer.step.rows[first_row_]),
        first_((blocks_x() - 1 - block_x()) / work.layer.cache.heads * size),
        count_(least(size, least(start_.after + 1, work.end - start_.position) * group_ - first_)) {}

  TERRACE_DEVICE int count() const { return count_; }

  /// Past the last query, these repeat it.
  TERRACE_DEVICE int row(int query) const { return first_row_ + number(query) / group_; }
  TERRACE_DEVICE int head(int query) const { return cached_head() * group_ + number(query) % group_; }
  TERRACE_DEVICE int position(int query) const { return start_.position + number(query) / group_; }

  TERRACE_DEVICE const uint16_t* query(int query) const {
    const AttentionLayer& layer = work_.layer;
    return layer.queries + (int64_t{row(query)} * layer.heads + head(query)) * layer.cache.head_size;
  }

  /// The keys that any query sees.
  TERRACE_DEVICE int keys() const { return position(count_) + 1; }

  /// Where a key and its value are cached.
  TERRACE_DEVICE int64_t offset(int key) const {
    return work_.layer.cache.offset(work_.layer.step.pages + start_.pages, cached_head(), key);
  }

  TERRACE_DEVICE int64_t coded_offset(int key) const {
    const KvCache& cache = work_.layer.cache;
    return int64_t{cache.line(work_.layer.step.pages + start_.pages, cached_head(), key)} * cache.line_pitch();
  }

 private:
  TERRACE_DEVICE int cached_head() const { return block_x() % work_.layer.cache.heads; }
  TERRACE_DEVICE int number(int query) const { return first_ + least(query, count_ - 1); }

  const FlashWork& work_;
  int group_, first_row_;
  RowPlace start_;
  int first_, count_;
};

/// A bit for each of 32 keys from `first` on that is no later than `position`.
TERRACE_DEVICE uint32_t keys_up_to(int position, int first) {
  return position < first ? 0 : ~0U >> (31 - least(position - first, 31));
}

/// The running softmax of a team's 16 queries, over chunks of 32 `kWords` keys.
template <int kWords>
class TeamSoftmax {
  static constexpr int kRows = HeldRows::kCount;

 public:
  static constexpr int kTiles = 2 * kWords, kKeys = 32 * kWords;

  /// For each of a lane's rows, the keys of a chunk that it sees.
  struct Seen {
    uint32_t words[kRows][kWords];
  };

  TERRACE_DEVICE TeamSoftmax(const FlashWork& work, const QueryBlock& block) : work_(work), block_(block) {
    TERRACE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      positions_[r] = block.position(query(r));
      tops_[r] = -kInfinity;
      totals_[r] = 0;
    }
    rows_ahead_ = block.row(0) - block.position(0);
  }

  TERRACE_DEVICE Seen seen(int first) const {
    Seen seen;
    TERRACE_UNROLL
    for (int i = 0; i < kRows * kWords; ++i) {
      const int position = positions_[i / kWords], from = first + i % kWords * 32;
      const bool marked = position >= work_.marks.first_position && position >= from;
      seen.words[i / kWords][i % kWords] =
          marked ? work_.marks.row(position + rows_ahead_)[from / 32] : keys_up_to(position, from);
    }
    return seen;
  }

  /// Turns a chunk's products into weights. `sums` is all that earlier chunks have added up.
  template <class ScoreAt, class ForEachSum>
  TERRACE_DEVICE void weigh(const Seen& seen, ScoreAt score_at, ForEachSum for_each_sum) {
    const float scale = inverse_sqrt(static_cast<float>(work_.layer.cache.head_size));
    float tops[kRows], fades[kRows];
    TERRACE_UNROLL
    for (int r = 0; r < kRows; ++r) tops[r] = tops_[r];
    TERRACE_UNROLL
    for (int i = 0; i < 8 * kTiles; ++i) {
      const int r = HeldRows::of(i % 8);
      const uint32_t word = seen.words[r][i / 16] >> TileSums::column(0);
      if ((word >> (i / 8 % 2 * 16 + HeldRows::offset(i % 8)) & 1) == 0) score_at(i) = -kInfinity;
      tops[r] = __builtin_fmaxf(tops[r], score_at(i));
    }
    TERRACE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float top = maximum<HeldRows::kLanes>(tops[r]);
      fades[r] = top == tops_[r] ? 1 : fast_exp((tops_[r] - top) * scale);
      tops_[r] = top;
      tops[r] = top == -kInfinity ? 0 : top;
      totals_[r] *= fades[r];
    }
    TERRACE_UNROLL
    for (int i = 0; i < 8 * kTiles; ++i) {
      score_at(i) = fast_exp((score_at(i) - tops[HeldRows::of(i % 8)]) * scale);
      totals_[HeldRows::of(i % 8)] += score_at(i);
    }
    for_each_sum([&](float& sum, int i) { sum *= fades[HeldRows::of(i % 8)]; });
  }

  /// `sum_at(i)` is element i % 8 of tile i / 8 of the block's `kSize` values.
  template <int kSize, class SumAt>
  TERRACE_DEVICE void write(SumAt sum_at) const {
    const AttentionLayer& layer = work_.layer;
    const int size = layer.cache.head_size, first = block_y() * kSize + TileSums::column(0),
              left = size - block_y() * kSize;
    const auto column = [](int i) { return i / 8 * 16 + HeldRows::offset(i % 8); };
    TERRACE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float share = 1 / sum<HeldRows::kLanes>(totals_[r]);
      const int row = block_.row(query(r)), at = block_.head(query(r)) * size;
      const float* gates = layer.raw_queries.row(row) + 2 * at + size + first;
      TERRACE_UNROLL
      for (int i = 0; i < kSize / 2; ++i) {
        if (HeldRows::of(i % 8) != r) continue;
        sum_at(i) *= share;
      }
      if (layer.gated) {
        TERRACE_UNROLL
        for (int i = 0; i < kSize / 2; ++i) {
          if (HeldRows::of(i % 8) == r) sum_at(i) *= sigmoid(gates[i / 8 * 16 < left ? column(i) : 0]);
        }
      }
      uint16_t* out = work_.out.halves + int64_t{row} * work_.out.width + at + first;
      TERRACE_UNROLL
      for (int i = 0; i < kSize / 2; i += HeldRows::kRun) {
        if (HeldRows::of(i % 8) != r || i / 8 * 16 >= left || query(r) >= block_.count()) continue;
        using Run = std::conditional_t<HeldRows::kRun == 2, uint32_t, uint16_t>;
        store(out + column(i), static_cast<Run>(to_clamped_pair(sum_at(i), sum_at(i + HeldRows::kRun - 1))));
      }
    }
  }

 private:
  static TERRACE_DEVICE int query(int held) { return 16 * team() + HeldRows::row(held); }

  const FlashWork& work_;
  const QueryBlock& block_;
  int positions_[kRows], rows_ahead_;
  float tops_[kRows], totals_[kRows];
};

}  // namespace terrace::gpu::kernels
