#pragma once

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/kernels/decode_core.h"

namespace terrace::gpu::kernels {

template <class Shape = AnyShape>
TERRACE_DEVICE void run(const DecodeProduct& task, std::byte* shared, const Shape& shape = {}) {
  const int rider_blocks = Shape::kOneRow ? 0 : task.rider_tiles * task.crew.rows;
  const bool rides = block_x() < rider_blocks;
  const Crew& crew = shape.crew(rides ? task.rider_crew : task.crew);
  int tile = Shape::kOneRow ? block_x() : block_x() - rider_blocks + task.rider_tiles;
  RowGroup rows = row_group(shape.crew(task.crew), task.rows);
  if (rides) {
    const int row = block_x() % task.crew.rows;
    if (row >= rows.count) return await_inputs();
    tile = block_x() / task.crew.rows;
    rows = {rows.first + row, 1};
  }
  if (task.listed != nullptr) await_inputs();
  const int part = task.stack.part_of(tile);
  const Matrix& matrix = task.stack.parts[part];
  const int plane = block_z(), plane_spans = task.planes == 1 ? matrix.spans : ceil_div(matrix.spans, task.planes);
  const int stored = task.listed != nullptr ? task.listed[tile] : tile - task.stack.first_tile[part];
  const Strand strand{matrix, matrix.tiles + matrix.tile_offset(stored), plane * plane_spans,
                      least((plane + 1) * plane_spans, matrix.spans), depth_for(crew, plane_spans)};
  const DecodeBlock block(crew, matrix, shared);
  block.multiply<Shape::kUnpackFirst>(
      strand, rows.count, [] { await_inputs(); },
      [&](const Share& share) {
        return stage_stored(matrix, task.x, share, [&](int row) {
          return task.x_rows != nullptr ? task.x_rows[rows.first + row] : rows.first + row;
        });
      });
  TERRACE_KEEP_LOOP
  for (int row = team(); row < rows.count; row += crew.teams()) {
    task.out.row((rows.first + row) * task.planes + plane)[tile * kTileRows + lane()] = block.total(0, row);
  }
}

TERRACE_DEVICE void run(const DecodeGated& task, std::byte* shared) {
  const RowGroup rows = row_group(task.crew, task.rows);
  const DecodeBlock block(task.crew, task.parts[0], shared);
  const Matrix& matrix = task.parts[block.strand()];
  block.multiply(
      whole_tile(matrix, matrix.tiles, block_x()), rows.count, [] { await_inputs(); },
      [&](const Share& share) {
        return stage_stored(matrix, task.x, share, [&](int row) { return rows.first + row; });
      });
  block_sync();
  TERRACE_KEEP_LOOP
  for (int row = team(); row < rows.count; row += teams()) {
    store_input_tile(task.out, rows.first + row, block_x(), exact::swiglu(block.total(0, row), block.total(1, row)));
  }
}

}  // namespace terrace::gpu::kernels
