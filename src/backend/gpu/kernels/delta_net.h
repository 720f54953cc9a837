#pragma once

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/kernels/delta_tail.h"
#include "backend/gpu/kernels/quads.h"

namespace terrace::gpu::kernels {

/// A thread's part of a head's state: 16 keys of two value columns. Eight lanes make up the columns.
class DeltaState {
 public:
  /// The block holds `threads() / 4` columns from `first_column` on.
  TERRACE_DEVICE DeltaState(const DeltaLayer& layer, const RowPlace& start, int head, int first_column)
      : home_(layer.state +
              ((int64_t{start.slot} * layer.value_heads + head) * kDeltaSize + first_column + column()) * kDeltaSize) {
    TERRACE_UNROLL
    for (int j = 0; j < 2; ++j) {
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        parts_[j][i] = start.position == 0 ? Quad{} : load<Quad>(home_ + j * kDeltaSize + key(i));
      }
    }
  }

  /// Takes one token. `v` and `out` start at the block's first column. Returns what the key is multiplied by and added
  /// to this thread's column.
  TERRACE_DEVICE float advance(const float* q, const float* k, const float* v, float decay, float beta, float* out) {
    Quad keys[4];
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) keys[i] = load<Quad>(k + key(i));
    float change[2], result[2];
    TERRACE_UNROLL
    for (int j = 0; j < 2; ++j) change[j] = beta * fused(-decay, sum<8>(column_dot(j, keys)), v[column() + j]);
    Quad queries[4];
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      queries[i] = load<Quad>(q + key(i));
      TERRACE_UNROLL
      for (int j = 0; j < 2; ++j) parts_[j][i] = fused(keys[i], change[j], parts_[j][i] * decay);
    }
    TERRACE_UNROLL
    for (int j = 0; j < 2; ++j) result[j] = column_dot(j, queries);
    // Odd lanes collect the second column, so that one tree serves both.
    const int j = lane() & 1;
    float total = (j == 0 ? result[0] : result[1]) + exchange(j == 0 ? result[1] : result[0], 1);
    total += exchange(total, 2);
    total += exchange(total, 4);
    // Four lanes store the same value, which costs less than a branch.
    out[column() + j] = total;
    return j == 0 ? change[0] : change[1];
  }

  /// Logs a token that `advance` took. The block has all the columns.
  static TERRACE_DEVICE void log(float* entry, const float* k, float change, float decay) {
    if (lane() % 8 < 2) entry[DeltaStep::kChangeAt + column() + (lane() & 1)] = change;
    if (thread() < kDeltaSize) entry[thread()] = k[thread()];
    if (thread() == 0) entry[DeltaStep::kDecayAt] = decay;
  }

  /// Changes the state as `advance` did for a logged token, bit for bit.
  TERRACE_DEVICE void repeat(const float* entry) {
    const float decay = entry[DeltaStep::kDecayAt];
    const float change[2] = {entry[DeltaStep::kChangeAt + column()], entry[DeltaStep::kChangeAt + column() + 1]};
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Quad keys = load<Quad>(entry + key(i));
      TERRACE_UNROLL
      for (int j = 0; j < 2; ++j) parts_[j][i] = fused(keys, change[j], parts_[j][i] * decay);
    }
  }

  TERRACE_DEVICE void save() const {
    TERRACE_UNROLL
    for (int j = 0; j < 2; ++j) {
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) store(home_ + j * kDeltaSize + key(i), parts_[j][i]);
    }
  }

 private:
  static TERRACE_DEVICE int column() { return thread() / 8 * 2; }
  static TERRACE_DEVICE int key(int i) { return 32 * i + lane() % 8 * 4; }

  TERRACE_DEVICE float column_dot(int j, const Quad (&vector)[4]) const {
    return dot(parts_[j][1], vector[1], dot(parts_[j][0], vector[0])) +
           dot(parts_[j][3], vector[3], dot(parts_[j][2], vector[2]));
  }

  float* home_;
  Quad parts_[2][4];
};

/// Turns this lane's convolved quad of a head into q, k or v, whose heads are numbered together.
TERRACE_DEVICE Quad delta_input(const DeltaLayer& layer, int head, const Quad& convolved) {
  const Quad quad = silu(convolved);
  if (head >= 2 * layer.key_heads) return quad;
  const float factor = inverse_sqrt(sum(dot(quad, quad)) + layer.epsilon);
  return quad * (head < layer.key_heads ? factor * inverse_sqrt(kDeltaSize) : factor);
}

/// The decay and β of a head.
TERRACE_DEVICE Quad delta_gates(const DeltaLayer& layer, int row, int head) {
  const float alpha = layer.alpha.row(row)[head] + layer.alpha_bias[head];
  const float softplus = alpha > 20 ? alpha : log_one_plus(fast_exp(alpha));
  return {{exact::exp(layer.decay[head] * softplus), sigmoid(layer.beta.row(row)[head])}};
}

TERRACE_DEVICE void finish_delta_head(const DeltaLayer& layer, int row, int head, const Quad& result, const Quad& gate,
                                      const Quad& norm, const Input& out) {
  const float factor = rms_factor(sum(dot(result, result)), kDeltaSize, layer.epsilon);
  store_input(out, row, head * kDeltaSize + 4 * lane(),
              result * factor * norm * (layer.silu_gate ? silu(gate) : sigmoid(gate)));
}

/// Adds the convolution's terms from `furthest` down to `nearest` rows back, with several loads in flight.
template <class RowAt>
TERRACE_DEVICE Quad add_taps(const DeltaLayer& layer, int channel, int furthest, int nearest, Quad total,
                             RowAt row_at) {
  constexpr int kAhead = 4;
  TERRACE_KEEP_LOOP
  for (; furthest >= nearest; furthest -= kAhead) {
    Quad values[kAhead], weights[kAhead];
    TERRACE_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      const int back = greatest(furthest - i, nearest);
      values[i] = load<Quad>(row_at(back) + channel);
      weights[i] = load<Quad>(layer.taps + (layer.tap_count - 1 - back) * layer.history.width + channel);
    }
    TERRACE_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (furthest - i >= nearest) total = fused(values[i], weights[i], total);
    }
  }
  return total;
}

TERRACE_DEVICE void run(const DeltaStep& task, std::byte* shared) {
  constexpr int kRowFloats = DeltaStep::kRowFloats, kResultAt = 3 * kDeltaSize, kGatesAt = 4 * kDeltaSize;
  const DeltaLayer& layer = task.layer;
  const int head = block_x(), first = layer.step.run_starts[block_y()], key_head = layer.key_head(head);
  const RowPlace start = layer.step.rows[first];
  const int count = start.after + 1, sure = count - start.drafts, reach = layer.tap_count - 1;
  float* kept = carve<float>(shared, ops::kMaxWindow * kRowFloats);
  auto* stood = reinterpret_cast<float*>(shared);
  // Only this block uses this log, and an earlier step wrote it.
  float* log = task.log + (int64_t{start.slot} * layer.value_heads + head) * ops::kMaxDrafts * DeltaStep::kLogFloats;
  static_assert(ops::kMaxDrafts * DeltaStep::kLogFloats <= 4 * 32 * DeltaStep::kMaxTeams);
  if (const int at = 4 * thread(); at < start.accepted * DeltaStep::kLogFloats) start_copy(stood + at, log + at);
  const auto input_head = [&](int kind) { return kind * layer.key_heads + (kind < 2 ? key_head : head); };

  DeltaState state(layer, start, head, 0);
  if (settle_tail(layer, start, head)) state = DeltaState(layer, start, head, 0);
  const Quad norm = load<Quad>(layer.norm + 4 * lane());
  TERRACE_KEEP_LOOP
  // A job is one row's q, k or v. The taps that reach back before this step need not wait.
  for (int job = team(); job < 3 * count; job += teams()) {
    const int index = job / 3, kind = job % 3, position = start.position + index;
    const float* last_tap = layer.taps + reach * layer.history.width + input_head(kind) * kDeltaSize;
    prefetch(reinterpret_cast<const std::byte*>(last_tap), 4 * kDeltaSize);
    store(kept + index * kRowFloats + kind * kDeltaSize + 4 * lane(),
          add_taps(layer, input_head(kind) * kDeltaSize + 4 * lane(), least(reach, position), index + 1, Quad{},
                   [&](int back) { return layer.history.at(start.slot, position - back); }));
  }
  const bool makes_gates = team() == teams() - 1;
  if (makes_gates) {
    prefetch(reinterpret_cast<const std::byte*>(layer.decay + (head & ~3)), 16);
    prefetch(reinterpret_cast<const std::byte*>(layer.alpha_bias + (head & ~3)), 16);
  }
  if (start.accepted > 0) {
    finish_copies();
    block_sync();
    TERRACE_KEEP_LOOP
    for (int guess = 0; guess < start.accepted; ++guess) state.repeat(stood + guess * DeltaStep::kLogFloats);
  }
  await_inputs();

  const Quad gate =
      team() < count ? load<Quad>(layer.gate.row(first + team()) + head * kDeltaSize + 4 * lane()) : Quad{};
  if (makes_gates && lane() < count) {
    store(kept + lane() * kRowFloats + kGatesAt, delta_gates(layer, first + lane(), head));
  }
  TERRACE_KEEP_LOOP
  for (int job = team(); job < 3 * count; job += teams()) {
    const int index = job / 3, kind = job % 3, channel = input_head(kind) * kDeltaSize + 4 * lane();
    const auto row_at = [&](int back) { return layer.qkv.row(first + index - back); };
    float* to = kept + index * kRowFloats + kind * kDeltaSize + 4 * lane();
    const Quad raw = load<Quad>(row_at(0) + channel);
    const Quad convolved = add_taps(layer, channel, least(reach, index), 0, load<Quad>(to), row_at);
    store(to, delta_input(layer, input_head(kind), convolved));
    // Heads that share q and k write the same values here.
    store(layer.history.at(start.slot, start.position + index) + channel, raw);
  }
  block_sync();
  TERRACE_KEEP_LOOP
  for (int index = 0; index < count; ++index) {
    float* row = kept + index * kRowFloats;
    if (index == sure) state.save();
    const float *key = row + kDeltaSize, decay = row[kGatesAt];
    const float change = state.advance(row, key, row + 2 * kDeltaSize, decay, row[kGatesAt + 1], row + kResultAt);
    if (index >= sure) DeltaState::log(log + (index - sure) * DeltaStep::kLogFloats, key, change, decay);
  }
  block_sync();
  if (team() < count) {
    const Quad result = load<Quad>(kept + team() * kRowFloats + kResultAt + 4 * lane());
    finish_delta_head(layer, first + team(), head, result, gate, norm, task.out);
  }
  if (sure == count) state.save();
}

}  // namespace terrace::gpu::kernels
