#pragma once

// A decode step's attention. It is `Attend` for one row, with four times the teams, and with a chunk's keys and values
// fetched together.

#include "backend/gpu/kernels/attention.h"
#include "backend/gpu/kernels/held_arguments.h"

namespace terrace::gpu::kernels {

template <class Task>
class HeldAttention {
  static constexpr int kQueries = HeldAttend::kQueries, kChunk = HeldAttend::kChunk;
  static constexpr int kScorePitch = HeldAttend::kScorePitch;

 public:
  TERRACE_DEVICE HeldAttention(const Task& task, std::byte* shared)
      : task_(task),
        size_(task.layer.cache.head_size),
        pitch_(task.pitch()),
        keys_(carve<uint16_t>(shared, kChunk * pitch_)),
        values_(carve<uint16_t>(shared, kChunk * pitch_)),
        queries_(carve<uint16_t>(shared, kQueries * pitch_)),
        weights_(carve<uint16_t>(shared, kQueries * kScorePitch)),
        scores_(carve<float>(shared, 2 * kQueries * kScorePitch)),
        rescale_(carve<float>(shared, kQueries)) {
    const int group = task.layer.heads / task.layer.cache.heads, parts = ceil_div(group, +kQueries);
    const int within = block_y() % parts * kQueries;
    cached_head_ = block_y() / parts;
    first_query_ = block_x() * task.layer.heads + cached_head_ * group + within;
    heads_ = least(+kQueries, group - within);
  }

  TERRACE_DEVICE void run() {
    const AttentionLayer& layer = task_.layer;
    const RowPlace place = layer.step.rows[block_x()];
    const VisibleKeys visible(layer.indexer, block_x(), place.position);
    if (block_z() * kChunk >= visible.count()) return await_inputs();
    rehearse(task_.rehearses, [&](bool live) {
      if (live) await_inputs();
      top_ = -kInfinity;
      total_ = 0;
      sums_ = {};
      if (8 * lane() < size_) {
        start_copy(queries_ + team() * pitch_ + 8 * lane(),
                   layer.queries + (first_query_ + least(team(), heads_ - 1)) * size_ + 8 * lane(), live);
      }
      const int end = live ? visible.count() : block_z() * kChunk + 1;
      TERRACE_KEEP_LOOP
      for (int first = block_z() * kChunk; first < end; first += task_.splits.count * kChunk) {
        const int position =
            visible.position(live ? least(first + thread() / 8, visible.count() - 1) : visible.count());
        if constexpr (std::is_same_v<Task, HeldAttend>) {
          const int64_t offset =
              layer.cache.offset(layer.step.pages + place.pages, cached_head_, live ? position : place.position);
          fetch(layer.cache.keys, layer.cache.values, offset, live);
        } else {
          const int line = live ? find_line(task_, place, cached_head_, position) : 0;
          const uint16_t *key = found_line(task_, false, line), *value = found_line(task_, true, line);
          if (layer.cache.coded) {
            fetch_coded(key, value, live);
          } else {
            fetch(key, value, 0, live);
          }
        }
        if (team() < 8) score();
        block_sync();
        weigh(visible.count() - first);
        block_sync();
        if (16 * team() < size_) add_values();
        block_sync();
      }
      write(live);
    });
  }

 private:
  /// Eight threads share a key.
  TERRACE_DEVICE void fetch(const uint16_t* keys, const uint16_t* values, int64_t offset, bool live) const {
    TERRACE_UNROLL
    for (int part = 0; part < kMaxHeadSize / 64; ++part) {
      const int column = 64 * part + thread() % 8 * 8, at = thread() / 8 * pitch_ + column;
      if (column >= size_) break;
      start_copy(keys_ + at, keys + offset + column, live);
      start_copy(values_ + at, values + offset + column, live);
    }
    finish_copies();
    block_sync();
  }

  TERRACE_DEVICE void fetch_coded(const uint16_t* key, const uint16_t* value, bool live) const {
    const auto own_key = octets_of(keys_ + thread() / 8 * pitch_),
               own_value = octets_of(values_ + thread() / 8 * pitch_);
    start_coded_line(key, size_, own_key, live);
    start_coded_line(value, size_, own_value, live);
    finish_copies();
    widen_coded_line(size_, own_key);
    widen_coded_line(size_, own_value);
    block_sync();
  }

  /// Two teams share 16 keys, and take their values 16 at a time in turn.
  TERRACE_DEVICE void score() const {
    const int turn = team() & 1, first = team() / 2 * 16;
    TileSums products = {};
    TERRACE_UNROLL
    for (int step = 0; step < kMaxHeadSize; step += 32) {
      if (step >= size_) break;
      const int k = step + 16 * turn;
      multiply_add(products, load_tile_a([&](int line, int half) { return queries_ + line * pitch_ + k + 8 * half; }),
                   load_tile_b([&](int line, int half) { return keys_ + (first + line) * pitch_ + k + 8 * half; }));
    }
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) {
      scores_[(turn * kQueries + TileSums::row(i)) * kScorePitch + first + TileSums::column(i)] = products.at[i];
    }
  }

  /// A team turns one query's first `count` scores into weights, and the others into zeros.
  TERRACE_DEVICE void weigh(int count) {
    const int at = team() * kScorePitch + 2 * lane();
    const float scale = inverse_sqrt(static_cast<float>(size_));
    float scores[2], top = top_;
    TERRACE_UNROLL
    for (int i = 0; i < 2; ++i) {
      const float score = (scores_[at + i] + scores_[kQueries * kScorePitch + at + i]) * scale;
      scores[i] = 2 * lane() + i < count ? score : -kInfinity;
      top = greatest(top, scores[i]);
    }
    top = from_sort_key(team_max(sort_key(top)));
    const uint32_t weights = to_f16_pair(fast_exp(scores[0] - top), fast_exp(scores[1] - top));
    store(weights_ + at, weights);
    const float rescale = top == top_ ? 1 : fast_exp(top_ - top);
    total_ = fused(total_, rescale, from_f16(weights) + from_f16(weights >> 16));
    top_ = top;
    if (lane() == 0) rescale_[team()] = rescale;
  }

  /// A team takes 16 columns.
  TERRACE_DEVICE void add_values() {
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) sums_.at[i] *= rescale_[TileSums::row(i)];
    TERRACE_UNROLL
    for (int k = 0; k < kChunk; k += 16) {
      multiply_add(sums_, load_tile_a([&](int line, int half) { return weights_ + line * kScorePitch + k + 8 * half; }),
                   load_tile_b_across(
                       [&](int line, int half) { return values_ + (k + line) * pitch_ + 16 * team() + 8 * half; }));
    }
  }

  TERRACE_DEVICE void write(bool live) const {
    const AttentionSplits& splits = task_.splits;
    const int first = first_query_ * splits.count + block_z();
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; i += 2) {
      if (!live || 16 * team() >= size_ || TileSums::row(i) >= heads_) continue;
      store(splits.sums + (first + TileSums::row(i) * splits.count) * size_ + 16 * team() + TileSums::column(i),
            Words2{{bits_of(sums_.at[i]), bits_of(sums_.at[i + 1])}});
    }
    const float total = sum(total_);
    if (live && team() < heads_ && lane() == 0) {
      store(splits.scales + 2 * (first + team() * splits.count), Words2{{bits_of(top_), bits_of(total)}});
    }
  }

  const Task& task_;
  int size_, pitch_;
  uint16_t *keys_, *values_, *queries_, *weights_;
  float *scores_, *rescale_;
  int cached_head_, first_query_, heads_;
  float top_ = -kInfinity, total_ = 0;  ///< the total is of this lane's keys
  TileSums sums_ = {};
};

TERRACE_DEVICE void run(const HeldAttend& task, std::byte* shared) { HeldAttention<HeldAttend>(task, shared).run(); }

TERRACE_DEVICE void run(const Versatile<HeldAttend>& task, std::byte* shared) {
  HeldAttention<Versatile<HeldAttend>>(task, shared).run();
}

}  // namespace terrace::gpu::kernels
