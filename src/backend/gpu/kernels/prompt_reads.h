#pragma once

// A prompt's hyper-connection reads.

#include "backend/gpu/kernels/prompt_core.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE void run(const HyperActivate& task, std::byte* /*shared*/) {
  await_inputs();
  const int row = block_x(), rank = task.out.width, streams = task.streams.count;
  const float* sums = task.sums.row(row);
  const float share = 1 / static_cast<float>(streams);
  for (int column = 4 * thread(); column < rank; column += 4 * threads()) {
    store_input(task.out, row, column, silu(load<Quad>(sums + column) * share));
  }
  if (task.inject && thread() < streams) {
    task.streams.gains[row * streams + thread()] = 2 * sigmoid(sums[rank + thread()] * share);
  }
}

template <class Core = BatchCore>
TERRACE_DEVICE void run(const HyperMix& task, std::byte* shared, const Core& core = {}) {
  await_inputs();
  const Batch batch = core.batch(task.x);
  if (batch.count == 0) return;
  const int width = task.out.width, stream_tiles = width / kTileRows;
  const int each = teams() / task.streams, first_tile = block_x() * each;
  const int c = team() / each, tile = first_tile + team() % each;
  const bool busy = c < task.streams && tile < stream_tiles;
  const Results results = core.multiply(
      task.up, busy ? task.up.tiles + task.up.tile_offset(c * stream_tiles + tile) : nullptr, task.x, batch, shared);
  for_each_quad(batch.count, least(each, stream_tiles - first_tile) * kTileRows, [&](int row, int column) {
    const int at = first_tile * kTileRows + column;
    const uint16_t* normalised = task.normalised + int64_t{batch.first + row} * task.streams * width + at;
    Words2 halves[kMaxStreams] = {};
    TERRACE_UNROLL
    for (int s = 0; s < kMaxStreams; ++s) {
      if (s < task.streams) halves[s] = load<Words2>(normalised + s * width);
    }
    Quad total{};
    TERRACE_UNROLL
    for (int s = 0; s < kMaxStreams; ++s) {
      if (s >= task.streams) break;
      total = fused(sigmoid(results.quad(row, s * each * kTileRows + column)),
                    from_halves(halves[s].at[0], halves[s].at[1]), total);
    }
    store_input(task.out, batch.first + row, at, total * (1 / static_cast<float>(task.streams)));
  });
}

}  // namespace terrace::gpu::kernels
