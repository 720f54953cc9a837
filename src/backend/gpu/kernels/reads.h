#pragma once

// Reading the residual: plain norms and hyper-connections.

#include "backend/gpu/kernels/decode_core.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE void run(const Normalise& task, std::byte* shared) {
  const Streams& streams = task.streams;
  const int row = block_x() / streams.count, c = block_x() % streams.count;
  float* stream = streams.stream(row, c);
  auto* kept = reinterpret_cast<float*>(shared) + 32;
  await_inputs();
  float squares = 0;
  for (int column = 4 * thread(); column < streams.width; column += 4 * threads()) {
    const Quad quad = updated_stream(streams, row, c, column);
    store(kept + column, quad);
    squares = dot(quad, quad, squares);
  }
  const float factor = rms_factor(block_sum(squares, reinterpret_cast<float*>(shared)), streams.width, task.epsilon);
  for (int first = kSpanValues * team(); first < streams.width; first += kSpanValues * teams()) {
    const int column = first + 4 * lane(), at = c * streams.width + column;
    const bool inside = column < streams.width;
    Quad normalised{};
    if (inside) {
      const Quad quad = load<Quad>(kept + column);
      normalised = quad * factor * load<Quad>(task.scale + at);
      store(stream + column, quad);
    }
    store_input(task.out, row, at, normalised, inside);
  }
  if (thread() == 0) streams.gains[row * streams.count + c] = 1;
}

/// The extra block of `HyperDown`. The streams themselves stay as they are, since other blocks are reading them.
TERRACE_DEVICE void update_slice(const HyperDown& task, const RowGroup& rows, int c, int first, int end,
                                 float* shared) {
  const Streams& streams = task.streams;
  const int slices = HyperSlices::kPerStream * streams.count;
  await_inputs();
  TERRACE_KEEP_LOOP
  for (int row = rows.first; row < rows.first + rows.count; ++row) {
    float squares = 0;
    // The order of this sum must not depend on the crew.
    TERRACE_KEEP_LOOP
    for (int column = first + 4 * thread(); column < end; column += 4 * threads()) {
      const Quad quad = updated_stream(streams, row, c, column);
      store(task.slices.updated + (row * streams.count + c) * streams.width + column, quad);
      shared[(column - first) / 4] = dot(quad, quad);
    }
    block_sync();
    if (team() == 0) {
      TERRACE_KEEP_LOOP
      for (int i = lane(); i < (end - first) / 4; i += 32) squares += shared[i];
      task.slices.sums[(row * slices + block_z()) * task.slices.pitch() + task.slices.squares_at() + lane()] =
          sum(squares);
    }
    block_sync();
  }
}

TERRACE_DEVICE void run(const HyperDown& task, std::byte* shared) {
  const Crew& crew = task.crew;
  const Streams& streams = task.streams;
  const RowGroup rows = row_group(crew, task.rows);
  const int slice = block_z(), c = slice / HyperSlices::kPerStream, columns = streams.width / HyperSlices::kPerStream;
  const int stream_start = c * streams.width, first = slice * columns;
  prefetch_for_grid(task.stack.parts[0].tiles, static_cast<int>(task.stack.parts[0].bytes()),
                    slice * blocks_x() + block_x());
  if (block_x() == task.stack.tiles) {
    update_slice(task, rows, c, first - stream_start, first - stream_start + columns, reinterpret_cast<float*>(shared));
    return;
  }
  const int part = task.stack.part_of(block_x());
  const Matrix& matrix = task.stack.parts[part];
  const auto span_values = static_cast<uint32_t>(matrix.span_values);
  const int first_span = static_cast<int>(first / span_values),
            end = static_cast<int>(ceil_div<uint32_t>(first + columns, span_values));
  const Strand strand{matrix, matrix.tiles + matrix.tile_offset(block_x() - task.stack.first_tile[part]), first_span,
                      end, depth_for(crew, end - first_span)};
  if (team() == 0 && block_x() == 0) prefetch(reinterpret_cast<const std::byte*>(task.norm + first), 4 * columns);
  const DecodeBlock block(crew, matrix, shared);
  block.multiply(
      strand, rows.count, [] { await_inputs(); },
      [&](const Share& share) {
        return stage_computed(matrix, share, first, first + columns, [&](int row, int column) {
          return updated_stream(streams, rows.first + row, c, column - stream_start) * load<Quad>(task.norm + column);
        });
      });
  const int slices = HyperSlices::kPerStream * streams.count;
  TERRACE_KEEP_LOOP
  for (int row = team(); row < rows.count; row += crew.teams()) {
    task.slices.sums[((rows.first + row) * slices + slice) * task.slices.pitch() + block_x() * kTileRows + lane()] =
        block.total(0, row);
  }
}

/// A team's part in finishing the sums of `HyperDown`: one tile of them, and the block's tile of one stream.
class SliceGather {
 public:
  static constexpr int kMostSlices = HyperSlices::kPerStream * kMaxStreams;

  struct Loaded {
    float squares, value, parts[kMostSlices];
  };

  struct Finished {
    float activated;   ///< if the tile is one of `up`'s inputs
    float normalised;  ///< if a stream has the tile's number
  };

  /// Only the first block needs the tile of `inject`.
  static TERRACE_DEVICE int tiles(const HyperUp& task) {
    return greatest(block_x() == 0 ? task.slices.tiles() : task.up.inputs / kTileRows, task.streams.count);
  }

  TERRACE_DEVICE SliceGather(const HyperUp& task, int tile)
      : task_(task),
        tile_(tile),
        c_(least(tile, task.streams.count - 1)),
        at_(c_ * task.streams.width + block_x() * kTileRows + lane()),
        norm_(task.norm[at_]) {}

  TERRACE_DEVICE Loaded load(int row) const {
    const Streams& streams = task_.streams;
    const int slices = HyperSlices::kPerStream * streams.count, pitch = task_.slices.pitch();
    const int column = least(tile_ * kTileRows, task_.slices.rank) + lane();
    const float* sums = task_.slices.sums + row * slices * pitch;
    Loaded loaded;
    loaded.squares = sums[least(lane(), slices - 1) * pitch + pitch - 1];
    loaded.value = task_.slices.updated[row * streams.count * streams.width + at_];
    TERRACE_UNROLL
    for (int s = 0; s < kMostSlices; ++s) loaded.parts[s] = s < slices ? sums[s * pitch + column] : 0;
    return loaded;
  }

  /// Also writes back the stream, and sets the gains.
  TERRACE_DEVICE Finished finish(int row, const Loaded& loaded) const {
    const Streams& streams = task_.streams;
    const float factor = rms_factor(sum<HyperSlices::kPerStream>(loaded.squares), streams.width, task_.epsilon);
    float total = 0;
    TERRACE_UNROLL
    for (int s = 0; s < kMostSlices; s += 2) {
      total = fused(loaded.parts[s] + loaded.parts[s + 1], from_lane(factor, s), total);
    }
    const float mean = fast_divide(total, static_cast<float>(streams.count)), gate = sigmoid(mean);
    const bool injects = block_x() == 0 && tile_ * kTileRows == task_.up.inputs && task_.slices.injects;
    if (injects && lane() < streams.count) streams.gains[row * streams.count + lane()] = 2 * gate;
    if (tile_ < streams.count) streams.stream(row, 0)[at_] = loaded.value;
    return {mean * gate, loaded.value * from_lane(factor, HyperSlices::kPerStream * c_) * norm_};
  }

 private:
  const HyperUp& task_;
  int tile_, c_, at_;
  float norm_;
};

/// Fills `kept` for each row. The teams take the rows' tiles in turn.
TERRACE_DEVICE void gather_slices(const HyperUp& task, const RowGroup& rows, float* kept) {
  const int tiles = SliceGather::tiles(task);
  int tile = team();
  TERRACE_KEEP_LOOP
  for (int row = rows.first; row < rows.first + rows.count; ++row, tile -= tiles, kept += task.row_floats()) {
    TERRACE_KEEP_LOOP
    for (; tile < tiles; tile += teams()) {
      const SliceGather gather(task, tile);
      const SliceGather::Finished finished = gather.finish(row, gather.load(row));
      const int column = tile * kTileRows + lane();
      if (column < task.up.inputs) kept[column] = finished.activated;
      if (tile < task.streams.count) kept[task.up.inputs + column] = finished.normalised;
    }
  }
}

TERRACE_DEVICE void run(const HyperUp& task, std::byte* shared) {
  const Crew& crew = task.crew;
  const Matrix& up = task.up;
  const Streams& streams = task.streams;
  const RowGroup rows = row_group(crew, task.rows);
  auto* kept = carve<float>(shared, crew.rows * task.row_floats());
  prefetch_for_grid(up.tiles, static_cast<int>(up.bytes()), block_x());
  if (team() < streams.count)
    prefetch(reinterpret_cast<const std::byte*>(task.norm + team() * streams.width + block_x() * kTileRows),
             4 * kTileRows);
  const DecodeBlock block(crew, up, shared);
  block.multiply(
      whole_tile(up, up.tiles, block.strand() * (streams.width / kTileRows) + block_x()), rows.count,
      [&] {
        await_inputs();
        gather_slices(task, rows, kept);
        block_sync();
      },
      [&](const Share& share) {
        // Floats are used where they lie. What follows a short last span is multiplied by the tile's padding.
        if (!up.quantised()) {
          return Staged{reinterpret_cast<const std::byte*>(kept + share.first * up.span_values), 4 * task.row_floats()};
        }
        return stage_computed(up, share, 0, up.inputs,
                              [&](int row, int column) { return load<Quad>(kept + row * task.row_floats() + column); });
      });
  const int member = team() - block.strand() * crew.members;
  TERRACE_KEEP_LOOP
  for (int row = member; row < rows.count; row += crew.members) {
    const int c = block.strand();
    kept[row * task.row_floats() + up.inputs + c * kTileRows + lane()] *= sigmoid(block.total(c, row));
  }
  block_sync();
  TERRACE_KEEP_LOOP
  for (int row = team(); row < rows.count; row += crew.teams()) {
    const float* gated = kept + row * task.row_floats() + up.inputs + lane();
    float total = 0;
    TERRACE_UNROLL
    for (int c = 0; c < kMaxStreams; ++c) total += c < streams.count ? gated[c * kTileRows] : 0;
    store_input_tile(task.out, rows.first + row, block_x(), fast_divide(total, static_cast<float>(streams.count)));
  }
}

}  // namespace terrace::gpu::kernels
