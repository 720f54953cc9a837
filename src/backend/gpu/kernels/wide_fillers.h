#pragma once

// The teams of a wide product that fill its stages: a line for each row of the batch, and then the tiles.

#include "backend/gpu/kernels/prompt_halves.h"
#include "backend/gpu/kernels/wide_ring.h"

#ifdef TERRACE_WIDE_TILES
namespace terrace::gpu::kernels {

struct ItemTile {
  const Matrix& matrix;
  const std::byte* tile;  ///< null if the item has no such tile
};

TERRACE_DEVICE ItemTile find_tile(const WideWork& work, const Item& item, int pass, int index) {
  int part = index / 4, tile = item.group * 4 + index % 4;
  bool exists = index < work.geometry.tiles;
  if (work.ending == Ending::mixed) {
    exists = exists && tile * kTileRows < work.out.width;
    tile += pass * (work.out.width / kTileRows);
    part = 0;
  } else if (work.ending != Ending::gated) {
    tile = item.group * work.geometry.tiles + index;
    part = work.stack.part_of(tile);
    tile -= work.stack.first_tile[part];
  }
  const Matrix& matrix = work.stack.parts[part];
  const std::byte* tiles = item.expert < 0
                               ? matrix.tiles
                               : work.x.slots[item.expert] + work.slot_offset + part * work.stack.parts[0].bytes();
  return {matrix, exists && tile < matrix.tile_count() ? tiles + matrix.tile_offset(tile) : nullptr};
}

/// One of `kThreads` threads that copy an item's rows, eight threads to a line.
template <int kThreads>
class RowCopier {
  static constexpr int kLines = kThreads / 8, kEach = kPromptRows / kLines;

 public:
  TERRACE_DEVICE RowCopier(const WideWork& work, const Item& item) : work_(work), count_(item.count - line()) {
    TERRACE_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int place = item.first + least(line() + i * kLines, item.count - 1);
      rows_[i] = work.x.source != nullptr ? work.x.source[place] : place;
    }
  }

  TERRACE_DEVICE void copy(std::byte* stage, int step, const Barrier& filled) const {
    const int inputs = work_.stack.parts[0].inputs, column = step * WideWork::kStep + lane() % 8 * 8;
    const uint16_t* from = work_.x.halves + least(column, inputs - 8);
    std::byte* to = stage + line() * WideWork::kLineBytes + ((lane() ^ line()) & 7) * 16;
    TERRACE_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (i * kLines >= count_) continue;
      start_copy(to + i * kLines * WideWork::kLineBytes, from + int64_t{rows_[i]} * inputs, column < inputs);
    }
    filled.arrive_after_copies();
  }

 private:
  static TERRACE_DEVICE int line() { return thread() % kThreads / 8; }

  const WideWork& work_;
  int count_, rows_[kEach];
};

/// By one squad, in which two lanes of each team send for a tile.
TERRACE_DEVICE void fill_directly(const WideWork& work, Items items, Ring ring) {
  const int index = team() % 4 + lane() % 2 * 4;
  for (; !items.done(); items.advance()) {
    const Item item = items.item();
    const RowCopier<128> rows(work, item);
    for (int pass = 0; pass < work.passes(); ++pass) {
      const std::byte* tile = find_tile(work, item, pass, index).tile;
      TERRACE_KEEP_LOOP
      for (int step = 0; step < work.steps(); ++step, ring.advance()) {
        std::byte* stage = ring.wait_until_empty();
        if (lane() < 2) {
          ring.filled().arrive_with(stage + work.weights_at() + index * work.tile_step_bytes,
                                    tile + step * work.tile_step_bytes, tile != nullptr ? work.tile_step_bytes : 0);
        }
        rows.copy(stage, step, ring.filled());
      }
    }
  }
  finish_copies();
}

/// By eight teams, each with a tile. A team unpacks a span before it waits for the two stages that it goes to.
TERRACE_DEVICE void fill_unpacked(const WideWork& work, Items items, Ring ring, const uint32_t* kept_codebook) {
  constexpr int kSpansAhead = 3;
  const int index = team() % 8, row = row_of_line(lane());
  const int line_at = work.weights_at() + (index * kTileRows + lane()) * WideWork::kLineBytes;
  const auto span_bytes = [](const Matrix& matrix) {
    return matrix.quantised() ? matrix.span_bytes : matrix.span_bytes * (matrix.type == TensorType::F32 ? 4 : 2);
  };
  while (!items.done()) {
    const Item item = items.item();
    const RowCopier<256> rows(work, item);
    items.advance();
    if (!items.done()) {
      const auto [matrix, tile] = find_tile(work, items.item(), 0, index);
      if (tile != nullptr) prefetch(tile, least(kSpansAhead * span_bytes(matrix), matrix.tile_bytes));
    }
    const ItemTile own = find_tile(work, item, 0, index);
    const Matrix& matrix = own.matrix;
    const uint32_t* codebook = matrix.codebook == work.codebook ? kept_codebook : matrix.codebook;
    const auto fill = [&](int step, auto chunk_at) {
      std::byte* stage = ring.wait_until_empty();
      rows.copy(stage, step, ring.filled());
      if (own.tile != nullptr) {
        TERRACE_UNROLL
        for (int i = 0; i < 8; ++i) store(stage + line_at + ((i ^ lane()) & 7) * 16, chunk_at(i));
      }
      ring.filled().arrive();
      ring.advance();
    };
    TERRACE_KEEP_LOOP
    for (int step = 0; step < work.steps(); ++step) {
      if (const int ahead = (step / 2 + kSpansAhead) * span_bytes(matrix); own.tile != nullptr && step % 2 == 0) {
        prefetch(own.tile + ahead, least(span_bytes(matrix), matrix.tile_bytes - ahead));
      }
      if (own.tile != nullptr && matrix.quantised()) {
        const SpanOfHalves halves(matrix, own.tile, codebook, step / 2, row);
        fill(step, [&](int i) { return halves.chunk(i); });
        if (++step < work.steps()) fill(step, [&](int i) { return halves.chunk(8 + i); });
      } else {
        const FloatSpan halves = own.tile != nullptr ? load_as_halves(matrix, own.tile, step, row) : FloatSpan{};
        fill(step, [&](int i) { return halves.at[i]; });
      }
    }
  }
  finish_copies();
}

}  // namespace terrace::gpu::kernels
#endif
