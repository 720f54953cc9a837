#pragma once

// Moving experts from the file's layout into slots.

#include "backend/gpu/kernels/tier_arguments.h"
#include "backend/gpu/kernels/transfer.h"
#include "backend/gpu/lanes/link.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE void run(const CopyTable& task, std::byte* /*shared*/) {
  await_inputs();
  for (int at = 16 * (block_x() * threads() + thread()); at < task.bytes; at += 16 * blocks_x() * threads()) {
    store(task.to + at, load_fresh(task.from + at));
  }
}

TERRACE_DEVICE int place_in_line(const std::byte* address) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address) % kLineBytes);
}

/// Stages rows as they lie, in whole lines, and retiles them. `source(offset)` is where to read 16 bytes of the piece.
template <class Source>
TERRACE_DEVICE void fetch_rows(const Piece& piece, int first, int end, std::byte* shared, Source source) {
  const int start = first * piece.row_bytes, lead = place_in_line(piece.source + start);
  for (int at = 16 * thread(); at < lead + (end - first) * piece.row_bytes; at += 16 * threads()) {
    if (at + 16 > lead) start_copy(shared + at, source(start - lead + at));
  }
  finish_copies();
  block_sync();
  for (int tile = first / kTileRows; tile * kTileRows < end; ++tile) {
    const int row = tile * kTileRows + lane();
    if (row < first || row >= end) continue;
    retile_row(piece, {shared + lead + (row - first) * piece.row_bytes, piece.row_bytes},
               piece.tiles + int64_t{tile} * piece.tile_bytes);
  }
  block_sync();
}

/// Calls `take(part, piece, first row, end row)` for this block's turns of an expert.
template <class Take>
TERRACE_DEVICE void take_turns(const Piece* parts, RowStage stage, Take take) {
  int turn = block_x();
  TERRACE_KEEP_LOOP
  for (int part = 0; part < 3; ++part) {
    const Piece piece = parts[part];
    const int rows = stage.turn_rows(piece);
    for (; turn * rows < piece.rows; turn += blocks_x()) {
      take(part, piece, turn * rows, least((turn + 1) * rows, piece.rows));
    }
    turn -= ceil_div(piece.rows, rows);
  }
}

/// Going on is always safe, so a flag that stays up is ignored after some milliseconds.
TERRACE_DEVICE void pause_during(const uint32_t* flag) {
  if (thread() == 0 && glance(flag) != 0) {
    const uint64_t deadline = poll_clock() + 4'000'000;
    while (glance(flag) != 0 && poll_clock() < deadline) continue;
  }
  block_sync();
}

TERRACE_DEVICE void run(const Fetch& task, std::byte* shared) {
  await_inputs();
  for (int index = block_y(); index < task.count; index += task.abreast) {
    const Move& move = task.moves[index];
    take_turns(move.parts, task.stage, [&](int /*part*/, const Piece& piece, int first, int end) {
      if (task.pause != nullptr) pause_during(task.pause);
      fetch_rows(piece, first, end, shared, [&](int offset) { return piece.source + offset; });
    });
    if (thread() == 0 && move.blocks_done != nullptr && is_last_of(blocks_x(), move.blocks_done)) {
      post<const std::byte*>(move.entry, move.parts[0].tiles);
      post(move.done, 1U);
    }
  }
}

}  // namespace terrace::gpu::kernels
