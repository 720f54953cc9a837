#pragma once

// One chunk of an online softmax. Scores are an F16 product; values are summed key by key, a lane for each dimension.

#include "backend/cpu/kernels/multiply.h"
#include "backend/cpu/kernels/vectors.h"
#include "ops/kv_codes.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

inline void store_codes(const float* x, uint16_t* line, int size) {
  auto* codes = reinterpret_cast<uint8_t*>(line);
  for (int first = 0; first < size; first += kv_codes::kGroup) {
    // Magnitudes order as their bits do, with NaN on top.
    uint32_t magnitude = 0;
    for (int i = first; i < first + kv_codes::kGroup; ++i) magnitude = greater(magnitude, bits_of(x[i]) & 0x7fffffffU);
    const uint16_t step = kv_codes::step(kv_codes::saturate(float_from_bits(magnitude)));
    const float inverse = kv_codes::inverse(step);
    for (int i = first; i < first + kv_codes::kGroup; ++i) codes[i] = kv_codes::code(kv_codes::saturate(x[i]), inverse);
    line[size / 2 + first / kv_codes::kGroup] = step;
  }
}

inline void widen_codes(const uint16_t* line, uint16_t* halves, int size) {
  const auto* codes = reinterpret_cast<const uint8_t*>(line);
  for (int first = 0; first < size; first += kv_codes::kGroup) {
    const Floats step = from_f16(Halves{} + line[size / 2 + first / kv_codes::kGroup]);
    TERRACE_UNROLL
    for (int i = 0; i < kv_codes::kGroup; i += kLanes) {
      store(halves + first + i, to_f16(to_floats(load_bytes(codes + first + i) - kv_codes::kBias) * step));
    }
  }
}

/// Turns a query's scores into weights, and returns the factor by which its earlier weights shrink.
inline float weigh_scores(float* scores, int count, float& top, float& total) {
  const float new_top = greater(top, largest(scores, count));
  const float shrink = exp(splat(top - new_top))[0];
  map(
      scores, round_up(count, kLanes), [&](Floats score) { return exp(score - new_top); }, scores);
  for (int i = count; i % 32 != 0; ++i) scores[i] = 0;
  total = total * shrink + fixed_order_sum(count, [&](Floats sum, int i) { return sum + load(scores + i); });
  top = new_top;
  return shrink;
}

template <int kQueries>
void add_values(const AttentionChunk& chunk, int count, const float (*weights)[kMaxKeys], const float* shrink,
                float* weighted) {
  constexpr int kVectors = 4, kPairs = kQueries * kVectors;
  const int size = chunk.size;
  for (int first = 0; first < size; first += kVectors * kLanes) {
    const auto place = [&](int p) { return weighted + p / kVectors * size + first + p % kVectors * kLanes; };
    Floats sums[kPairs];
    TERRACE_UNROLL
    for (int p = 0; p < kPairs; ++p) sums[p] = load(place(p)) * shrink[p / kVectors];
    for (int k = 0; k < count; ++k) {
      TERRACE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats value = from_f16(load<Halves>(chunk.values + k * size + first + v * kLanes));
        TERRACE_UNROLL
        for (int q = 0; q < kQueries; ++q)
          sums[q * kVectors + v] = fma(splat(weights[q][k]), value, sums[q * kVectors + v]);
      }
    }
    TERRACE_UNROLL
    for (int p = 0; p < kPairs; ++p) store(place(p), sums[p]);
  }
}

inline void attend(const AttentionChunk& chunk, const PartialAttention& partial) {
  const auto visible = [&](int q) {
    return lesser(chunk.key_count, chunk.first_visible + q / chunk.queries_per_token);
  };
  const Matrix keys{TensorType::F16, chunk.size, chunk.key_count, reinterpret_cast<const std::byte*>(chunk.keys)};
  alignas(kVectorBytes) float weights[kMaxInputs][kMaxKeys];
  float shrink[kMaxInputs];
  const int unseeing = greater(0, 1 - chunk.first_visible) * chunk.queries_per_token;
  for (int first = unseeing; first < chunk.query_count; first += kMaxInputs) {
    const int count = lesser(kMaxInputs, chunk.query_count - first);
    const Inputs queries{reinterpret_cast<const std::byte*>(chunk.queries + first * chunk.size), 4 * chunk.size, count};
    for (int row = 0; row < chunk.key_count; row += kPanelRows) {
      const int end = lesser(row + kPanelRows, chunk.key_count);
      for (int at = row * chunk.size; at < end * chunk.size; at += 32) __builtin_prefetch(chunk.values + at, 0, 2);
      multiply_as<FloatSpan<TensorType::F16>>({keys, queries, weights[0], kMaxKeys}, row, end);
    }
    for (int q = 0; q < count; ++q)
      shrink[q] = weigh_scores(weights[q], visible(first + q), partial.top[first + q], partial.total[first + q]);

    // Queries go together only if they see the same keys: a hidden value may be NaN, which a weight of 0 would keep.
    for (int q = 0, together = 0; q < count; q += together) {
      together = lesser(3, count - q);
      while (visible(first + q + together - 1) != visible(first + q)) --together;
      const auto add = together == 3 ? add_values<3> : together == 2 ? add_values<2> : add_values<1>;
      add(chunk, visible(first + q), weights + q, shrink + q, partial.weighted + (first + q) * chunk.size);
    }
  }
}

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
