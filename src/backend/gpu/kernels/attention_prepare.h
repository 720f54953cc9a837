#pragma once

#include "backend/gpu/kernels/coded_lines.h"

namespace terrace::gpu::kernels {

/// Angles reach 10^5 and more, so whole turns are taken off in double precision.
TERRACE_DEVICE void sin_cos_at(int position, float frequency, float& sine, float& cosine) {
  constexpr double kInversePi = 0.31830988618379067;
  const double half_turns = static_cast<double>(static_cast<float>(position) * frequency) * kInversePi;
  sin_cos_pi(static_cast<float>(half_turns - 2 * __builtin_rint(half_turns / 2)), sine, cosine);
}

/// One head in a team's shared memory.
struct HeadBuffer {
  float* values;
  int size;

  /// Sets the head to `quad_at(column)`, normalised if there is a `norm`.
  template <class QuadAt>
  TERRACE_DEVICE void fill(const float* norm, float epsilon, QuadAt quad_at) const {
    constexpr int kQuads = kMaxHeadSize / kSpanValues;
    Quad quads[kQuads] = {}, scales[kQuads] = {};
    float squares = 0;
    TERRACE_UNROLL
    for (int i = 0; i < kQuads; ++i) {
      const int column = i * kSpanValues + 4 * lane();
      if (column < size) quads[i] = quad_at(column);
      if (column < size && norm != nullptr) scales[i] = load<Quad>(norm + column);
    }
    TERRACE_UNROLL
    for (const Quad& quad : quads) squares = dot(quad, quad, squares);
    const float factor = rms_factor(sum(squares), size, epsilon);
    TERRACE_UNROLL
    for (int i = 0; i < kQuads; ++i) {
      store(values + i * kSpanValues + 4 * lane(), norm != nullptr ? quads[i] * factor * scales[i] : quads[i]);
    }
    team_sync();
  }

  TERRACE_DEVICE void turn(const RopeTable& rope, int position) const {
    for (int i = lane(); i < rope.count; i += 32) {
      float sine = 0, cosine = 0;
      sin_cos_at(position, rope.frequencies[i], sine, cosine);
      float& first = values[rope.adjacent ? 2 * i : i];
      float& second = values[rope.adjacent ? 2 * i + 1 : i + rope.count];
      const float turned = (first * cosine - second * sine) * rope.amplitude;
      second = (first * sine + second * cosine) * rope.amplitude;
      first = turned;
    }
    team_sync();
  }

  template <class Put>
  TERRACE_DEVICE void drain(Put put) const {
    for (int column = 4 * lane(); column < size; column += kSpanValues) put(column, load<Quad>(values + column));
  }
};

/// The team of a run's first row pools the block that the run enters, and only then overwrites the history. Each later
/// block lies wholly in the step, and is pooled by its last row. A window overwrites nothing that is read, so there
/// each row adds itself to the history.
TERRACE_DEVICE void pool_block(const AttentionLayer& layer, int row, const RowPlace& place, float* buffer) {
  const IndexerLayer& indexer = layer.indexer;
  const int tokens = indexer.keys.block_tokens, within = place.position % tokens, ahead = tokens - 1 - within;
  const bool leads = place.before == 0;
  const HeadBuffer head{buffer, indexer.keys.size};
  if (leads ? ahead <= place.after : ahead == 0 && place.before > within) {
    const RowPlace last{place.slot, place.position + ahead, place.before + ahead, 0, 0};
    head.fill(indexer.key_norm, layer.epsilon, [&](int column) {
      Quad total{};
      for (int back = tokens - 1; back >= 0; --back) {
        total = total + load<Quad>(earlier_row(last, row + ahead, back, indexer.raw_keys, indexer.history) + column);
      }
      return total * (1 / static_cast<float>(tokens));
    });
    head.turn(layer.rope, place.position - within);
    uint16_t* key = indexer.keys.first_octet(layer.step.pages + place.pages, place.position / tokens);
    head.drain([&](int column, const Quad& quad) {
      store(key + column / 8 * indexer.keys.octet_pitch() + column % 8, to_halves(quad));
    });
  }
  const bool in_window = place.before + place.after < ops::kMaxWindow;
  const int end = in_window ? 1 : (leads ? place.after + 1 : 0);
  for (int index = greatest(0, end - indexer.history.length); index < end; ++index) {
    for (int column = 4 * lane(); column < head.size; column += kSpanValues) {
      store(indexer.history.at(place.slot, place.position + index) + column,
            load<Quad>(indexer.raw_keys.row(row + index) + column));
    }
  }
}

template <bool kCoded>
TERRACE_DEVICE void prepare_head(const AttentionLayer& layer, std::byte* shared) {
  const IndexerLayer& indexer = layer.indexer;
  const KvCache& cache = layer.cache;
  const int row = block_x(), job = block_y() * teams() + team();
  const int key_jobs = layer.heads, value_jobs = key_jobs + cache.heads, indexer_jobs = value_jobs + cache.heads;
  const RowPlace place = layer.step.rows[row];
  const int32_t* pages = layer.step.pages + place.pages;
  float* buffer = reinterpret_cast<float*>(shared) + team() * kMaxHeadSize;
  const auto line_offset = [&](int cached_head) {
    return kCoded ? int64_t{cache.line(pages, cached_head, place.position)} * cache.line_pitch()
                  : cache.offset(pages, cached_head, place.position);
  };

  HeadBuffer head{buffer, cache.head_size};
  const float *source = nullptr, *norm = nullptr, *value = nullptr;
  uint16_t* halves = nullptr;
  float* floats = nullptr;
  if (job < key_jobs) {
    source = layer.raw_queries.row(row) + job * head.size * (layer.gated ? 2 : 1);
    norm = layer.query_norm;
    halves = layer.queries + (int64_t{row} * layer.heads + job) * head.size;
  } else if (job < value_jobs) {
    source = layer.raw_keys.row(row) + (job - key_jobs) * head.size;
    value = layer.raw_values.row(row) + (job - key_jobs) * head.size;
    norm = layer.key_norm;
    halves = cache.keys + line_offset(job - key_jobs);
  } else if (job < indexer_jobs) {
    source = value = layer.raw_values.row(row) + (job - value_jobs) * head.size;
    halves = cache.values + line_offset(job - value_jobs);
  } else if (job < indexer_jobs + indexer.heads) {
    head.size = indexer.keys.size;
    source = indexer.raw_queries.row(row) + (job - indexer_jobs) * head.size;
    norm = indexer.query_norm;
    floats = indexer.queries + (int64_t{row} * kIndexerHeads + job - indexer_jobs) * head.size;
  }
  if (norm != nullptr) prefetch(reinterpret_cast<const std::byte*>(norm), 4 * head.size);
  prefetch(reinterpret_cast<const std::byte*>(layer.rope.frequencies), 4 * layer.rope.count & ~15);
  await_inputs();
  if (source == nullptr) {
    if (job < layer.jobs()) pool_block(layer, row, place, buffer);
    return;
  }
  // A value's NaN moves to its key. Rows that share a tile give later values a weight of zero, which would not hide it.
  const float marker = source == value ? 0 : float_from_bits(0x7fc00000);
  const float* checked = value != nullptr ? value : source;
  head.fill(norm, layer.epsilon, [&](int column) {
    return map([=](float own, float other) { return other == other ? own : marker; }, load<Quad>(source + column),
               load<Quad>(checked + column));
  });
  if (job < value_jobs || job >= indexer_jobs) head.turn(layer.rope, place.position);
  if (kCoded && value != nullptr) return store_coded_line(halves, head.values, head.size);
  head.drain([&](int column, const Quad& quad) {
    if (halves != nullptr) {
      store(halves + column, to_halves(quad));
    } else {
      store(floats + column, quad);
    }
  });
}

TERRACE_DEVICE void run(const AttentionPrepare& task, std::byte* shared) { prepare_head<false>(task.layer, shared); }

TERRACE_DEVICE void run(const Coded<AttentionPrepare>& task, std::byte* shared) {
  prepare_head<true>(task.layer, shared);
}

}  // namespace terrace::gpu::kernels
