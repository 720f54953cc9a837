#pragma once

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/kernels/quads.h"

namespace terrace::gpu::kernels {

/// By a whole block, before a decode step: takes the head's tail into its state, a token at a time. Returns whether
/// there was one.
TERRACE_DEVICE bool settle_tail(const DeltaLayer& layer, const RowPlace& start, int head) {
  DeltaTail& tail = layer.tails[start.slot * layer.value_heads + head];
  const int count = tail.count;
  if (count == 0) return false;
  float* state = layer.state + (int64_t{start.slot} * layer.value_heads + head) * kDeltaSize * kDeltaSize;
  TERRACE_KEEP_LOOP
  for (int column = team(); column < kDeltaSize && start.position > 0; column += teams()) {
    Quad part = load<Quad>(state + column * kDeltaSize + 4 * lane());
    TERRACE_KEEP_LOOP
    for (int i = 0; i < count; ++i) {
      const DeltaTail::Token& token = tail.tokens[i];
      const auto halves = load<Words2>(token.key + 4 * lane());
      const Quad key = from_halves(halves.at[0], halves.at[1]);
      const float change = token.beta * fused(-token.decay, sum(dot(part, key)), from_f16(token.value[column]));
      part = fused(key, change, part * token.decay);
    }
    store(state + column * kDeltaSize + 4 * lane(), part);
  }
  block_sync();
  if (thread() == 0) tail.count = 0;
  return true;
}

}  // namespace terrace::gpu::kernels
