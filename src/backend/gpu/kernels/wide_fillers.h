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

/// A filling thread's part in copying an item's rows, eight threads to a line. Both filling squads copy each step, or
/// each takes its own steps of a tall item.
class RowCopier {
  static constexpr int kEach = 4;

 public:
  TERRACE_DEVICE RowCopier(const WideWork& work, const Item& item, bool tall = false)
      : tall_(tall), inputs_(work.stack.parts[0].inputs) {
    const int line = thread() % (tall ? 128 : 256) / 8;
    count_ = item.count - line;
    left_ = inputs_ - lane() % 8 * 8;
    at_ = here(line * WideWork::kLineBytes + ((lane() ^ line) & 7) * 16);
    TERRACE_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int place = item.first + least(line + 32 * i, item.count - 1);
      const int64_t row = work.x.source != nullptr ? work.x.source[place] : place;
      rows_[i] = work.x.halves + row * inputs_ + lane() % 8 * 8;
    }
  }

  TERRACE_DEVICE void copy_step(std::byte* stage, const Barrier& filled) {
    const auto copy = [&](int skipped) {
      const uint16_t* from[kEach];
      TERRACE_UNROLL
      for (int i = 0; i < kEach; ++i) from[i] = here(rows_[i] + skipped * inputs_);
      TERRACE_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const int line = skipped + 32 * i;
        start_copy_if(line < count_, shared_address(stage) + at_ + line * WideWork::kLineBytes, from[i], left_ <= 0);
      }
    };
    copy(0);
    if (tall_) {
      copy(16);
      copy(128);
      copy(128 + 16);
    }
    filled.arrive_after_copies();
    skip(1);
  }

  TERRACE_DEVICE void skip(int steps) {
    TERRACE_UNROLL
    for (const uint16_t*& row : rows_) row += steps * WideWork::kStep;
    left_ -= steps * WideWork::kStep;
  }

 private:
  bool tall_;
  int inputs_, count_, left_, at_;
  const uint16_t* rows_[kEach];
};

/// By eight teams, each of which sends for a tile. A team's instructions mostly wait for each other, so fewer teams
/// would not keep up with a small batch.
TERRACE_DEVICE void fill_directly(const WideWork& work, Items items, Ring ring) {
  const int index = uniform_team() % 8, at = work.weights_at() + index * work.tile_step_bytes;
  for (; !items.done(); items.advance()) {
    const Item item = items.item();
    RowCopier rows(work, item);
    for (int pass = 0; pass < work.passes(); ++pass, rows.skip(-work.steps())) {
      const std::byte* from = find_tile(work, item, pass, index).tile;
      const int bytes = from != nullptr ? work.tile_step_bytes : 0;
      TERRACE_KEEP_LOOP
      for (int left = work.steps(); left > 0; --left, from += bytes, ring.advance()) {
        std::byte* stage = ring.wait_until_empty();
        rows.copy_step(stage, ring.filled());
        if (leads_team()) {
          ring.filled().arrive_expecting(bytes);
          if (bytes > 0) ring.filled().bring(stage + at, from, bytes);
        }
      }
    }
  }
  finish_copies();
}

/// One of eight teams, each with a tile. A quantised tile passes through the team's own room, two spans at a time, and
/// the next two are on their way while the last is handed out. In a tall item two teams have the same tile, and each
/// takes one of those spans.
class Unpacker {
 public:
  /// Its barrier expects one arrival.
  TERRACE_DEVICE Unpacker(const WideWork& work, const Ring& ring, std::byte* shared, Barrier barriers)
      : work_(work),
        ring_(ring),
        shared_(shared),
        member_(uniform_team() % 8),
        index_(tall() ? member_ % 4 : member_),
        room_(shared + work.rooms_at() + member_ * work.room_bytes),
        arrived_{barriers.address + 8 * member_},
        line_at_(here(work.weights_at() + (index_ * kTileRows + lane()) * WideWork::kLineBytes + lane() % 8 * 16)) {}

  TERRACE_DEVICE void run(Items items) {
    send(packed_tile(items));
    while (!items.done()) {
      const Item item = items.item();
      const ItemTile own = find_tile(work_, item, 0, index_);
      RowCopier rows(work_, item, tall());
      items.advance();
      const Packed next = packed_tile(items);
      prefetch(next.start, least(2 * next.pair_bytes, next.bytes));
      if (own.tile != nullptr && own.matrix.quantised()) {
        unpack(own, next, rows);
      } else {
        send(next);
        convert(own, rows);
      }
    }
    finish_copies();
  }

 private:
  /// What is left of a quantised tile.
  struct Packed {
    const std::byte* start;
    int bytes, pair_bytes;
  };

  TERRACE_DEVICE bool tall() const { return work_.geometry.tall(); }

  /// Passes over the span's two steps if they are the other squad's.
  TERRACE_DEVICE bool skips(int span, RowCopier& rows) {
    if (!tall() || span == member_ / 4) return false;
    rows.skip(2);
    ring_.advance();
    ring_.advance();
    return true;
  }

  TERRACE_DEVICE Packed packed_tile(const Items& items) const {
    if (items.done()) return {};
    const ItemTile found = find_tile(work_, items.item(), 0, index_);
    if (found.tile == nullptr || !found.matrix.quantised()) return {};
    return {found.tile, found.matrix.tile_bytes, 2 * found.matrix.span_bytes};
  }

  TERRACE_DEVICE void send(const Packed& packed) const {
    const int bytes = least(packed.pair_bytes, packed.bytes), skipped = 2 * packed.pair_bytes;
    team_sync();
    if (bytes == 0 || !leads_team()) return;
    arrived_.arrive_expecting(bytes);
    arrived_.bring(room_, packed.start, bytes);
    if (packed.bytes > skipped)
      prefetch_alone(packed.start + skipped, least(packed.pair_bytes, packed.bytes - skipped));
  }

  template <class ChunkAt>
  TERRACE_DEVICE void fill(RowCopier& rows, ChunkAt chunk_at) {
    std::byte* stage = ring_.wait_until_empty();
    rows.copy_step(stage, ring_.filled());
    if constexpr (!std::is_null_pointer_v<ChunkAt>) {
      TERRACE_UNROLL
      for (int i = 0; i < 8; ++i) store(stage + (line_at_ ^ 16 * i), chunk_at(i));
    }
    ring_.filled().arrive();
    ring_.advance();
  }

  TERRACE_DEVICE void unpack(const ItemTile& own, const Packed& next, RowCopier& rows) {
    const TensorType type = own.matrix.type;
    const auto* codebook =
        reinterpret_cast<const uint32_t*>(shared_ + work_.codebooks_at[&own.matrix - work_.stack.parts]);
    const int row = here(row_of_line(lane()));
    Packed packed{own.tile, own.matrix.tile_bytes, 2 * own.matrix.span_bytes};
    TERRACE_KEEP_LOOP
    for (int left = work_.stack.parts[0].inputs, span = 0; left > 0; left -= kSpanValues, span ^= 1) {
      if (skips(span, rows)) continue;
      if (span == 0 || tall()) {
        arrived_.wait(parity_);
        parity_ ^= 1;
      }
      const SpanOfHalves<Reads::staged> halves(type, left + span * kSpanValues, room_, codebook, span, row);
      if (left <= (tall() ? 2 - span : 1) * kSpanValues) {
        send(next);
      } else if (span == 1 || tall()) {
        packed.start += packed.pair_bytes;
        packed.bytes -= packed.pair_bytes;
        send(packed);
      }
      fill(rows, [&](int i) { return halves.chunk(i); });
      if (left > WideWork::kStep) fill(rows, [&](int i) { return halves.chunk(8 + i); });
    }
  }

  /// For floats, or for no tile at all.
  TERRACE_DEVICE void convert(const ItemTile& own, RowCopier& rows) {
    constexpr int kStepsAhead = 4;
    const int step_bytes = kTileRows * WideWork::kLineBytes * (own.matrix.type == TensorType::F32 ? 2 : 1);
    TERRACE_KEEP_LOOP
    for (int step = 0; step < work_.steps(); ++step) {
      if (step % 2 == 0 && skips(step / 2 % 2, rows)) {
        ++step;
        continue;
      }
      if (own.tile == nullptr) {
        fill(rows, nullptr);
        continue;
      }
      const int ahead = (step + kStepsAhead) * step_bytes;
      prefetch(own.tile + ahead, least(step_bytes, own.matrix.tile_bytes - ahead));
      const FloatSpan halves = load_as_halves(own.matrix, own.tile, step, row_of_line(lane()));
      fill(rows, [&](int i) { return halves.at[i]; });
    }
  }

  const WideWork& work_;
  Ring ring_;
  std::byte* shared_;
  int member_, index_;
  std::byte* room_;
  Barrier arrived_;
  int line_at_;
  uint32_t parity_ = 0;
};

}  // namespace terrace::gpu::kernels
#endif
