#pragma once

// Moving experts from slots back to the file's layout. Each step undoes one of kernels/fetch.h, byte for byte.

#include "backend/gpu/kernels/fetch.h"

namespace terrace::gpu::kernels {

/// A stored row is aligned only to halves.
TERRACE_DEVICE void store_halves(std::byte* to, uint32_t word) {
  store(to, static_cast<uint16_t>(word));
  store(to + 2, static_cast<uint16_t>(word >> 16));
}

TERRACE_DEVICE void untile_blocks(const Piece& piece, const std::byte* tile, std::byte* row) {
  const auto [block_bytes, words_at, scale_at] = cut_of(piece.type);
  constexpr int kInFlight = 4;
  const int words = block_bytes / 4;
  for (int to = team() * block_bytes; to < piece.row_bytes; to += teams() * block_bytes) {
    const std::byte* from = tile + to * kTileRows;
    const uint16_t scale = scale_at != blocks::kNoScale ? load<uint16_t>(from + words * kTileRows * 4 + 2 * lane()) : 0;
    for (int first = 0; first < words; first += kInFlight) {
      uint32_t loaded[kInFlight];
      TERRACE_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        loaded[i] = load<uint32_t>(from + (least(first + i, words - 1) * kTileRows + lane()) * 4);
      TERRACE_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const uint32_t word = piece.type == TensorType::Q2_0 ? transpose_pairs(loaded[i]) : loaded[i];
        if (first + i < words) store_halves(row + to + words_at + 4 * (first + i), word);
      }
    }
    if (scale_at != blocks::kNoScale) store(row + to + scale_at, scale);
  }
}

/// Each lane takes a row of the tile, and the teams share out its length.
TERRACE_DEVICE void untile_row(const Piece& piece, const std::byte* tile, std::byte* row) {
  if (!is_float(piece.type)) return untile_blocks(piece, tile, row);
  for (int at = 2 * team(); at < piece.row_bytes; at += 2 * teams()) {
    store(row + at, load<uint16_t>(tile + at / 16 * 16 * kTileRows + 16 * lane() + at % 16));
  }
}

/// Stages rows as they will lie, so that the link carries whole lines.
TERRACE_DEVICE void write_rows(const Piece& piece, int first, int end, std::byte* matrix, std::byte* shared) {
  std::byte* const start = matrix + first * piece.row_bytes;
  const int lead = place_in_line(start), stop = lead + (end - first) * piece.row_bytes;
  for (int tile = first / kTileRows; tile * kTileRows < end; ++tile) {
    const int row = tile * kTileRows + lane();
    if (row < first || row >= end) continue;
    untile_row(piece, piece.tiles + int64_t{tile} * piece.tile_bytes, shared + lead + (row - first) * piece.row_bytes);
  }
  block_sync();
  for (int at = 16 * thread(); at < stop; at += 16 * threads()) {
    if (at >= lead && at + 16 <= stop) {
      store(start - lead + at, load<Words4>(shared + at));
      continue;
    }
    for (int half = greatest(at, lead); half < least(at + 16, stop); half += 2) {
      store(start - lead + half, load<uint16_t>(shared + half));
    }
  }
  block_sync();
}

TERRACE_DEVICE void run(const WriteBack& task, std::byte* shared) {
  await_inputs();
  for (int index = 0; index < task.count; ++index) {
    Return& own = task.returns[index];
    std::byte *const gate = own.to[0], *const up = own.to[1], *const down = own.to[2];
    take_turns(own.parts, task.stage, [&](int part, const Piece& piece, int first, int end) {
      write_rows(piece, first, end, part == 0 ? gate : part == 1 ? up : down, shared);
    });
    if (thread() == 0) post(own.done + block_x(), 1U);
  }
}

}  // namespace terrace::gpu::kernels
