#pragma once

// Attention over the keys that a row sees, on matrix units, a chunk of keys at a time with a running softmax.

#include <type_traits>

#include "backend/gpu/kernels/block_slots.h"
#include "backend/gpu/kernels/coded_lines.h"

namespace terrace::gpu::kernels {

/// The keys that a row sees, in order: its selected blocks and then its tail, or simply all.
class VisibleKeys {
 public:
  TERRACE_DEVICE VisibleKeys(const IndexerLayer& indexer, int row, int position) : count_(position + 1) {
    if (indexer.heads == 0 || complete_blocks(indexer, position) <= indexer.blocks) return;
    selected_ = indexer.selected + int64_t{row} * indexer.blocks;
    tokens_ = indexer.keys.block_tokens;
    in_blocks_ = indexer.blocks * tokens_;
    skipped_ = complete_blocks(indexer, position) * tokens_ - in_blocks_;
    count_ -= skipped_;
  }

  TERRACE_DEVICE int count() const { return count_; }
  TERRACE_DEVICE int position(int index) const {
    return index < in_blocks_ ? selected_[index / tokens_] * tokens_ + index % tokens_ : index + skipped_;
  }

 private:
  const int32_t* selected_ = nullptr;
  int count_, tokens_ = 1, in_blocks_ = 0, skipped_ = 0;
};

TERRACE_DEVICE Quad gate_head(const AttentionLayer& layer, int row, int head, int column, const Quad& result) {
  if (!layer.gated) return result;
  return result * sigmoid(load<Quad>(layer.raw_queries.row(row) + (2 * head + 1) * layer.cache.head_size + column));
}

template <class Task>
class AttentionBlock {
  static constexpr bool kVersatile = !std::is_same_v<Task, Attend>;
  static constexpr int kQueries = Attend::kQueries, kChunk = Attend::kChunk, kScorePitch = kChunk + 8;
  static constexpr int kTeams = Attend::kMaxTeams, kValueTiles = kMaxHeadSize / 16 / kTeams;

 public:
  TERRACE_DEVICE AttentionBlock(const Task& task, std::byte* shared)
      : task_(task),
        size_(task.layer.cache.head_size),
        pitch_(task.pitch()),
        first_row_(task.first_row + block_x() * task.rows_each),
        rows_(least(task.rows_each, task.first_row + task.rows - first_row_)),
        lines_(carve<uint16_t>(shared, kChunk * pitch_)),
        queries_(carve<uint16_t>(shared, kQueries * pitch_)),
        weights_(carve<uint16_t>(shared, kQueries * kScorePitch)),
        scores_(carve<float>(shared, kQueries * kScorePitch)),
        rescale_(carve<float>(shared, kQueries)) {
    const int group = task.layer.heads / task.layer.cache.heads, parts = ceil_div(group, +kQueries);
    const int within = block_y() % parts * kQueries;
    cached_head_ = block_y() / parts;
    first_head_ = cached_head_ * group + within;
    heads_ = least(+kQueries, group - within);
  }

  TERRACE_DEVICE void run() {
    const AttentionLayer& layer = task_.layer;
    const RowPlace last = layer.step.rows[first_row_ + rows_ - 1];
    const VisibleKeys visible(layer.indexer, first_row_ + rows_ - 1, last.position);
    await_inputs();
    if (block_z() * kChunk >= visible.count()) return;
    fetch_queries();
    // Rows that share a block see all earlier keys, and each one key fewer than the next.
    const int own_count = visible.count() - (rows_ - 1 - least(own_query() / heads_, rows_ - 1));
    const auto locate = [&](int first) {
      const int index = least(first + 16 * team() + lane() % 16, visible.count() - 1);
      if constexpr (kVersatile) {
        return find_line(task_, last, cached_head_, visible.position(index));
      } else {
        return static_cast<int>(
            layer.cache.offset(layer.step.pages + last.pages, cached_head_, visible.position(index)) / size_);
      }
    };
    const int stride = task_.splits.count * kChunk;
    int line = locate(block_z() * kChunk);
    for (int first = block_z() * kChunk; first < visible.count(); first += stride) {
      fetch_lines(false, line);
      const int next_line = locate(first + stride);
      finish_lines();
      block_sync();
      score();
      team_sync();
      fetch_lines(true, line);
      block_sync();
      weigh(own_count - first);
      finish_lines();
      block_sync();
      add_values();
      block_sync();
      line = next_line;
    }
    write();
  }

 private:
  /// In the softmax, eight threads share a query.
  static TERRACE_DEVICE int own_query() { return thread() / 8; }

  TERRACE_DEVICE void fetch_queries() const {
    const int query = least(own_query(), rows_ * heads_ - 1);
    const int64_t index = int64_t{first_row_ + query / heads_} * task_.layer.heads + first_head_ + query % heads_;
    for (int column = thread() % 8 * 8; column < size_; column += 64) {
      start_copy(queries_ + own_query() * pitch_ + column, task_.layer.queries + index * size_ + column);
    }
  }

  /// Each team fetches the 16 keys that it scores. Lane i knows where the ith is.
  TERRACE_DEVICE void fetch_lines(bool values, int line) const {
    const uint16_t* cached = values ? task_.layer.cache.values : task_.layer.cache.keys;
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int index = 4 * i + lane() / 8;
      const int number = from_lane(line, index);
      const uint16_t* from = cached + int64_t{number} * size_;
      uint16_t* to = lines_ + (16 * team() + index) * pitch_;
      if constexpr (kVersatile) {
        from = found_line(task_, values, number);
        if (task_.layer.cache.coded) {
          start_coded_line(from, size_, octets_of(to));
          continue;
        }
      }
      TERRACE_UNROLL
      for (int part = 0; part < kMaxHeadSize / 64; ++part) {
        const int column = 64 * part + lane() % 8 * 8;
        if (column < size_) start_copy(to + column, from + column);
      }
    }
  }

  TERRACE_DEVICE void finish_lines() const {
    finish_copies();
    if (kVersatile && task_.layer.cache.coded) {
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        widen_coded_line(size_, octets_of(lines_ + (16 * team() + 4 * i + lane() / 8) * pitch_));
      }
    }
  }

  TERRACE_DEVICE void score() const {
    TileSums products[2] = {};
    const uint16_t* keys = lines_ + 16 * team() * pitch_;
    for (int first = 0; first < size_; first += 32) {
      TERRACE_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int k = first + 16 * i;
        multiply_add(products[i],
                     load_tile_a([&](int line, int half) { return queries_ + line * pitch_ + k + 8 * half; }),
                     load_tile_b([&](int line, int half) { return keys + line * pitch_ + k + 8 * half; }));
      }
    }
    const float scale = inverse_sqrt(static_cast<float>(size_));
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) {
      scores_[TileSums::row(i) * kScorePitch + 16 * team() + TileSums::column(i)] =
          (products[0].at[i] + products[1].at[i]) * scale;
    }
  }

  /// Turns the chunk's first `count` scores into weights, and the others into zeros.
  TERRACE_DEVICE void weigh(int count) {
    const int first = thread() % 8 * 8, at = own_query() * kScorePitch + first;
    const Quad stored[2] = {load<Quad>(scores_ + at), load<Quad>(scores_ + at + 4)};
    float scores[8], top = top_;
    TERRACE_UNROLL
    for (int i = 0; i < 8; ++i) {
      scores[i] = first + i < count ? stored[i / 4].at[i % 4] : -kInfinity;
      top = greatest(top, scores[i]);
    }
    top = maximum<8>(top);
    Words4 weights;
    float total = 0;
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      weights.at[i] = to_f16_pair(fast_exp(scores[2 * i] - top), fast_exp(scores[2 * i + 1] - top));
      total += from_f16(weights.at[i]) + from_f16(weights.at[i] >> 16);
    }
    store(weights_ + at, weights);
    const float rescale = top == top_ ? 1 : fast_exp(top_ - top);
    total_ = fused(total_, rescale, sum<8>(total));
    top_ = top;
    if (first == 0) rescale_[own_query()] = rescale;
  }

  TERRACE_DEVICE void add_values() {
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) {
      const float rescale = rescale_[TileSums::row(i)];
      TERRACE_UNROLL
      for (TileSums& tile : sums_) tile.at[i] *= rescale;
    }
    TERRACE_UNROLL
    for (int k = 0; k < kChunk; k += 16) {
      const TileA weights =
          load_tile_a([&](int line, int half) { return weights_ + line * kScorePitch + k + 8 * half; });
      TERRACE_UNROLL
      for (int n = 0; n < kValueTiles; ++n) {
        const int column = 16 * (n * kTeams + team());
        if (column >= size_) break;
        multiply_add(sums_[n], weights, load_tile_b_across([&](int line, int half) {
                       return lines_ + (k + line) * pitch_ + column + 8 * half;
                     }));
      }
    }
  }

  TERRACE_DEVICE void write() const {
    auto* results = reinterpret_cast<float*>(lines_);
    TERRACE_UNROLL
    for (int n = 0; n < kValueTiles; ++n) {
      const int column = 16 * (n * kTeams + team());
      if (column >= size_) break;
      TERRACE_UNROLL
      for (int i = 0; i < TileSums::kCount; ++i) {
        results[TileSums::row(i) * pitch_ + column + TileSums::column(i)] = sums_[n].at[i];
      }
    }
    block_sync();
    if (own_query() >= rows_ * heads_) return;
    const int row = first_row_ + own_query() / heads_, head = first_head_ + own_query() % heads_;
    const AttentionSplits& splits = task_.splits;
    const int64_t split = (int64_t{row} * task_.layer.heads + head) * splits.count + block_z();
    for (int column = thread() % 8 * 4; column < size_; column += 32) {
      const Quad result = load<Quad>(results + own_query() * pitch_ + column);
      if (splits.sums != nullptr) {
        store(splits.sums + split * size_ + column, result);
      } else {
        store_input(task_.out, row, head * size_ + column,
                    gate_head(task_.layer, row, head, column, result * (1 / total_)));
      }
    }
    if (splits.sums != nullptr && thread() % 8 == 0) {
      splits.scales[2 * split] = top_;
      splits.scales[2 * split + 1] = total_;
    }
  }

  const Task& task_;
  int size_, pitch_, first_row_, rows_;
  uint16_t *lines_, *queries_, *weights_;
  float *scores_, *rescale_;
  int cached_head_, first_head_, heads_;
  float top_ = -kInfinity, total_ = 0;
  TileSums sums_[kValueTiles] = {};
};

TERRACE_DEVICE void run(const Attend& task, std::byte* shared) { AttentionBlock<Attend>(task, shared).run(); }

TERRACE_DEVICE void run(const Versatile<Attend>& task, std::byte* shared) {
  AttentionBlock<Versatile<Attend>>(task, shared).run();
}

/// Each team works out the weights of all splits, two to a lane, and adds up a quarter of the splits.
TERRACE_DEVICE void run(const MergeSplits& task, std::byte* shared) {
  constexpr int kTeams = MergeSplits::kMaxTeams, kEach = AttentionSplits::kMost / kTeams;
  const AttentionLayer& layer = task.layer;
  const int row = block_x(), size = layer.cache.head_size, column = block_y() * kTileRows + lane();
  const int head = column / size, within = column % size, first = (row * layer.heads + head) * task.splits.count;
  const int keys = VisibleKeys(layer.indexer, row, layer.step.rows[row].position).count();
  const int last = least(task.splits.count, ceil_div(keys, +Attend::kChunk)) - 1;
  if (row == 0 && team() == 0) prefetch(task.next + block_y() * task.next_part, task.next_part);
  await_inputs();
  const float gate = layer.gated ? layer.raw_queries.row(row)[(2 * head + 1) * size + within] : 0;
  Words2 scales[2];
  float parts[kEach];
  TERRACE_UNROLL
  for (int i = 0; i < 2; ++i) scales[i] = load<Words2>(task.splits.scales + 2 * (first + least(32 * i + lane(), last)));
  TERRACE_UNROLL
  for (int i = 0; i < kEach; ++i)
    parts[i] = task.splits.sums[(first + least(i * kTeams + team(), last)) * size + within];

  const float tops[2] = {float_from_bits(scales[0].at[0]), float_from_bits(scales[1].at[0])};
  const float top = from_sort_key(team_max(sort_key(greatest(tops[0], tops[1]))));
  float weights[2], total = 0, merged = 0;
  TERRACE_UNROLL
  for (int i = 0; i < 2; ++i) {
    weights[i] = 32 * i + lane() <= last ? fast_exp(tops[i] - top) : 0;
    total = fused(weights[i], float_from_bits(scales[i].at[1]), total);
  }
  TERRACE_UNROLL
  for (int i = 0; i < kEach; ++i)
    merged = fused(from_lane(weights[i * kTeams / 32], i * kTeams % 32 + team()), parts[i], merged);
  auto* by_team = reinterpret_cast<float*>(shared);
  by_team[thread()] = merged;
  total = sum(total);
  block_sync();
  if (team() > 0) return;
  TERRACE_UNROLL
  for (int other = 1; other < kTeams; ++other) merged += by_team[32 * other + lane()];
  store_input_tile(task.out, row, block_y(), fast_divide(merged, total) * (layer.gated ? sigmoid(gate) : 1));
}

}  // namespace terrace::gpu::kernels
