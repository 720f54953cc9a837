#pragma once

#include "backend/gpu/kernels/attention_prepare.h"
#include "backend/gpu/kernels/whole_heads_arguments.h"

namespace terrace::gpu::kernels {

/// Norms and turns the heads of one position. Lanes i and i + 16 hold the two halves of the same four pairs.
class HeadTurner {
 public:
  TERRACE_DEVICE HeadTurner(const AttentionLayer& layer, int position)
      : epsilon_(layer.epsilon), amplitude_(layer.rope.amplitude) {
    const Quad frequencies = load<Quad>(layer.rope.frequencies + lane() % 16 * 4);
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) sin_cos_at(position, frequencies.at[i], sines_.at[i], cosines_.at[i]);
    if (lane() < 16) sines_ = sines_ * -1.0F;
  }

  TERRACE_DEVICE Words2 operator()(const Quad& raw, const Quad& norm) const {
    const Quad own = raw * rms_factor(sum(dot(raw, raw)), PrepareWholeHeads::kSize, epsilon_) * norm;
    const Quad other = map([](float value) { return exchange(value, 16); }, own);
    return to_halves((own * cosines_ + other * sines_) * amplitude_);
  }

 private:
  float epsilon_, amplitude_;
  Quad sines_, cosines_;
};

TERRACE_DEVICE void run(const PrepareWholeHeads& task, std::byte* /*shared*/) {
  constexpr int kSize = PrepareWholeHeads::kSize, kInFlight = 4;
  const AttentionLayer& layer = task.layer;
  const int row = block_x(), column = 4 * lane();
  const RowPlace place = layer.step.rows[row];
  const HeadTurner turn(layer, place.position);
  const Quad query_norm = load<Quad>(layer.query_norm + column), key_norm = load<Quad>(layer.key_norm + column);
  await_inputs();

  for (int first = kInFlight * team(); first < layer.heads; first += kInFlight * teams()) {
    Quad raw[kInFlight];
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      raw[i] = load<Quad>(layer.raw_queries.row(row) + least(first + i, layer.heads - 1) * kSize + column);
    }
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const Words2 query = turn(raw[i], query_norm);
      if (first + i < layer.heads)
        store(layer.queries + (int64_t{row} * layer.heads + first + i) * kSize + column, query);
    }
  }
  for (int head = team(); head < layer.cache.heads; head += teams()) {
    const Quad value = load<Quad>(layer.raw_values.row(row) + head * kSize + column);
    const Quad key = load<Quad>(layer.raw_keys.row(row) + head * kSize + column);
    const int64_t at = layer.cache.offset(layer.step.pages + place.pages, head, place.position) + column;
    // As in `AttentionPrepare`, a value's NaN moves to its key.
    store(layer.cache.keys + at, turn(map([](float k, float v) { return v == v ? k : v; }, key, value), key_norm));
    store(layer.cache.values + at, to_halves(map([](float v) { return v == v ? v : 0; }, value)));
  }
}

}  // namespace terrace::gpu::kernels
