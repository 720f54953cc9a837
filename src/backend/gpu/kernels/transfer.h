#pragma once

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/kernels/tiles.h"
#include "format/stored_block.h"

namespace terrace::gpu::kernels {

/// Exchanges the two-bit code at (byte b, field f) with that at (byte f, field b).
TERRACE_DEVICE uint32_t transpose_pairs(uint32_t word) {
  uint32_t moved = (word ^ word >> 6) & 0x00cc00cc;
  word ^= moved | moved << 6;
  moved = (word ^ word >> 12) & 0x0000f0f0;
  return word ^ (moved | moved << 12);
}

/// This lane's stored row, with zeros past its end and in place of a missing row.
struct StoredRow {
  const std::byte* start;
  int bytes;

  TERRACE_DEVICE uint16_t u16(int at) const { return at < bytes ? load<uint16_t>(start + at) : 0; }
  TERRACE_DEVICE uint32_t u32(int at) const { return u16(at) | uint32_t{u16(at + 2)} << 16; }
};

/// How a stored block divides into the words of a tile, and a scale that is kept apart.
struct BlockCut {
  int block_bytes = 0, words_at = 0, scale_at = blocks::kNoScale;
};

TERRACE_DEVICE BlockCut cut_of(TensorType type) {
  BlockCut cut;
  blocks::visit(type, [&]<class Type>(Type) {
    cut.block_bytes = Type::kBytes;
    cut.words_at = TileLayout<Type>::kWordsAt;
    if (TileLayout<Type>::kScaleApart) cut.scale_at = Type::kScaleAt;
  });
  return cut;
}

TERRACE_DEVICE void retile_blocks(const Piece& piece, const StoredRow& row, std::byte* tile) {
  const auto [block_bytes, words_at, scale_at] = cut_of(piece.type);
  const int words = block_bytes / 4;
  for (int from = team() * block_bytes; from < piece.row_bytes; from += teams() * block_bytes) {
    std::byte* to = tile + from * kTileRows;
    for (int w = 0; w < words; ++w) {
      const uint32_t word = row.u32(from + words_at + 4 * w);
      store(to + (w * kTileRows + lane()) * 4, piece.type == TensorType::Q2_0 ? transpose_pairs(word) : word);
    }
    if (scale_at != blocks::kNoScale) store(to + words * kTileRows * 4 + 2 * lane(), row.u16(from + scale_at));
  }
}

TERRACE_DEVICE bool is_float(TensorType type) {
  return type == TensorType::F32 || type == TensorType::F16 || type == TensorType::BF16;
}

/// Each lane brings a row of the tile, and the teams share out its length.
TERRACE_DEVICE void retile_row(const Piece& piece, const StoredRow& row, std::byte* tile) {
  if (!is_float(piece.type)) return retile_blocks(piece, row, tile);
  for (int at = 16 * team(); at * kTileRows < piece.tile_bytes; at += 16 * teams()) {
    const auto word = [&](int index) {
      const uint32_t stored = row.u32(at + 4 * index);
      return piece.to_f16 ? to_f16_pair(float_from_bits(stored << 16), float_from_bits(stored & 0xffff0000U)) : stored;
    };
    store(tile + at * kTileRows + 16 * lane(), Words4{{word(0), word(1), word(2), word(3)}});
  }
}

TERRACE_DEVICE void run(const Retile& task, std::byte* /*shared*/) {
  await_inputs();
  const Piece piece = task.pieces[block_y()];
  for (int index = block_x(); index * kTileRows < piece.rows; index += blocks_x()) {
    const int number = index * kTileRows + lane();
    const StoredRow row{piece.source + int64_t{number} * piece.row_bytes, number < piece.rows ? piece.row_bytes : 0};
    retile_row(piece, row, piece.tiles + int64_t{index} * piece.tile_bytes);
  }
}

TERRACE_DEVICE Quad stored_quad(const UnpackRows& task, const std::byte* row, int column) {
  if (task.type == TensorType::F32) return load<Quad>(row + 4 * column);
  if (is_float(task.type)) {
    const Words2 halves = load<Words2>(row + 2 * column);
    return task.type == TensorType::F16 ? from_halves(halves.at[0], halves.at[1])
                                        : from_bf16(halves.at[0], halves.at[1]);
  }
  blocks::Group wanted{};
  int bias = 0;
  blocks::visit(task.type, [&]<class Type>(Type) {
    const blocks::StoredBlock<Type> block{row + column / Type::kValues * Type::kBytes, task.codebook};
    wanted = Type::unpack(block, column % Type::kValues / blocks::kGroupValues);
    bias = Type::kBias;
  });
  // Selecting by comparison keeps the group in registers.
  const int word = column % blocks::kGroupValues / 4;
  uint32_t codes = 0;
  TERRACE_UNROLL
  for (int w = 0; w < 8; ++w) codes = w == word ? wanted.codes[w] : codes;
  const float scale = word < 4 ? wanted.scale[0] : wanted.scale[1],
              offset = word < 4 ? wanted.offset[0] : wanted.offset[1];
  Quad quad;
  TERRACE_UNROLL
  for (int i = 0; i < 4; ++i) quad.at[i] = blocks::times(scale, static_cast<int8_t>(codes >> 8 * i) - bias) + offset;
  return quad;
}

TERRACE_DEVICE void run(const UnpackRows& task, std::byte* /*shared*/) {
  await_inputs();
  const std::byte* row = task.source + int64_t{block_x()} * task.row_bytes;
  const int column = 4 * (block_y() * threads() + thread());
  const bool inside = column < task.out.width;
  store_input(task.out, block_x(), column, inside ? stored_quad(task, row, column) : Quad{}, inside);
}

TERRACE_DEVICE void run(const StartStreams& task, std::byte* /*shared*/) {
  await_inputs();
  const Streams& streams = task.streams;
  const int row = block_x();
  float* update = streams.update + int64_t{row} * streams.width;
  for (int column = 4 * thread(); column < streams.width; column += 4 * threads()) {
    const Quad embedding = load<Quad>(update + column);
    for (int c = 0; c < streams.count; ++c) store(streams.stream(row, c) + column, embedding);
    store(update + column, Quad{});
  }
  if (thread() < streams.count) streams.gains[row * streams.count + thread()] = 0;
}

TERRACE_DEVICE void run(const Remember& task, std::byte* /*shared*/) {
  const int first = task.step.run_starts[block_z()];
  const RowPlace place = task.step.rows[first];
  const int index = place.after - block_y();
  await_inputs();
  if (index < 0) return;
  float* kept = task.history.at(place.slot, place.position + index);
  for (int column = 4 * (block_x() * threads() + thread()); column < task.history.width;
       column += 4 * blocks_x() * threads()) {
    store(kept + column, load<Quad>(task.rows.row(first + index) + column));
  }
}

TERRACE_DEVICE void run(const Sweep& task, std::byte* /*shared*/) {
  await_inputs();
  constexpr int kInFlight = Sweep::kInFlight;
  const int64_t pitch = int64_t{16} * blocks_x() * threads();
  uint32_t seen = 0;
  for (int64_t at = int64_t{16} * (block_x() * threads() + thread()); at + (kInFlight - 1) * pitch < task.bytes;
       at += kInFlight * pitch) {
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const Words4 words = load_constant<Words4>(task.memory + at + i * pitch);
      seen ^= words.at[0] ^ words.at[1] ^ words.at[2] ^ words.at[3];
    }
  }
  // A store that hardly ever happens keeps the loads alive.
  if (seen == 0x5eedf00d) *task.sink = seen;
}

}  // namespace terrace::gpu::kernels
