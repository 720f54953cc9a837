#pragma once

#include "backend/gpu/kernels/prompt_core.h"

namespace terrace::gpu::kernels {

template <class Core = BatchCore>
TERRACE_DEVICE void run(const PromptProduct& task, std::byte* shared, const Core& core = {}) {
  await_inputs();
  const Batch batch = core.batch(task.x);
  if (batch.count == 0) return;
  const int first_tile = block_x() * teams(), tile = first_tile + team(), part = task.stack.part_of(tile);
  const Matrix& matrix = task.stack.parts[part];
  const std::byte* tiles = batch.slot != nullptr ? batch.slot + task.slot_offset : matrix.tiles;
  const Results results = core.multiply(
      matrix, tile < task.stack.tiles ? tiles + matrix.tile_offset(tile - task.stack.first_tile[part]) : nullptr,
      task.x, batch, shared);
  for_each_quad(batch.count, least(teams(), task.stack.tiles - first_tile) * kTileRows, [&](int row, int column) {
    const int64_t at = int64_t{batch.first + row} * task.out.pitch + first_tile * kTileRows + column;
    if (task.out_bf16 != nullptr) {
      store(task.out_bf16 + at, to_bf16(results.quad(row, column)));
    } else {
      store(task.out.values + at, results.quad(row, column) * task.scale);
    }
  });
}

template <class Core = BatchCore>
TERRACE_DEVICE void run(const PromptGated& task, std::byte* shared, const Core& core = {}) {
  await_inputs();
  const Batch batch = core.batch(task.x);
  if (batch.count == 0) return;
  const int half = teams() / 2, first_tile = block_x() * half, tile = first_tile + team() % half;
  const int part = team() / half;
  const Matrix& matrix = task.parts[part];
  const std::byte* tiles = batch.slot != nullptr ? batch.slot + part * task.parts[0].bytes() : matrix.tiles;
  const Results results = core.multiply(matrix, tile < matrix.tile_count() ? tiles + matrix.tile_offset(tile) : nullptr,
                                        task.x, batch, shared);
  for_each_quad(batch.count, least(half, matrix.tile_count() - first_tile) * kTileRows, [&](int row, int column) {
    store_input(task.out, batch.first + row, first_tile * kTileRows + column,
                silu(results.quad(row, column)) * results.quad(row, half * kTileRows + column) * task.scale);
  });
}

}  // namespace terrace::gpu::kernels
