#pragma once

// Prompt products on Hopper's asynchronous matrix units.
//
// The weights are the units' rows and the batch is their columns, so a batch costs only as much as it has rows. Team t
// has 16 outputs of the item's tile t / 2, and with eight tiles the same 16 of tile 4 + t / 2.

#include "backend/gpu/kernels/wide_fillers.h"

namespace terrace::gpu::kernels {

#ifdef TERRACE_WIDE_TILES

using ItemSums = WideSums[2];

/// Sums over an item's steps, with both operands in shared memory.
struct FromLines {
  template <int kRows, int kParts>
  static TERRACE_DEVICE void multiply(const WideWork& work, Ring& ring, ItemSums& sums) {
    const int weights_at = work.weights_at() + squad() * 64 * WideWork::kLineBytes;
    const int weights_apart = work.geometry.tall() ? 0 : 128 * WideWork::kLineBytes / 16;
    const int rows_apart = work.geometry.tall() ? work.weights_at() / 2 / 16 : 0;
    Barrier last{};
    TERRACE_KEEP_LOOP
    for (int step = 0; step < work.steps(); ++step, ring.advance()) {
      const uint64_t rows = describe_lines(ring.wait_until_full()), weights = rows + weights_at / 16;
      publish_lines();
      begin_wide_products();
      TERRACE_UNROLL
      for (int i = 0; i < 4 * kParts; ++i) {
        const int part = i % kParts, k = i / kParts;
        start_wide_product<kRows>(sums[part], weights + (part * weights_apart + 2 * k),
                                  rows + (part * rows_apart + 2 * k));
      }
      end_wide_products();
      finish_wide_products<1>();
      if (step > 0) last.arrive();
      last = ring.emptied();
    }
    finish_wide_products();
    last.arrive();
  }
};

/// Likewise, with the weights passing through registers. Half a step is prepared while the other half is multiplied.
template <class Tile>
struct FromRegisters {
  template <int kRows, int kParts>
  static TERRACE_DEVICE void multiply(const WideWork& work, Ring& ring, ItemSums& sums) {
    constexpr int kEach = 2 * kParts;
    const int tile_at = here(work.weights_at() + team() / 2 * Tile::kStepBytes);
    TileA weights[2][kEach];
    const auto prepare = [&](const std::byte* stage, int half) {
      const Tile tile(stage + tile_at + half % kParts * 4 * Tile::kStepBytes);
      TERRACE_UNROLL
      for (int k = 0; k < kEach; ++k) weights[half][k] = tile.halves(half / kParts * kEach + k);
      TERRACE_UNROLL
      for (TileA& operand : weights[half]) settle(operand);
    };
    const auto start = [&](const std::byte* stage, int half) {
      const uint64_t rows = describe_lines(stage) + 2 * (half / kParts * kEach);
      begin_wide_products();
      TERRACE_UNROLL
      for (int k = 0; k < kEach; ++k) start_wide_product<kRows>(sums[half % kParts], weights[half][k], rows + 2 * k);
      end_wide_products();
    };
    const std::byte* stage = ring.wait_until_full();
    prepare(stage, 0);
    // No product outlasts its round: the compiler would keep its operand's registers for the whole kernel.
    TERRACE_KEEP_LOOP
    for (int left = work.steps(); left > 0; --left) {
      start(stage, 0);
      prepare(stage, 1);
      start(stage, 1);
      const Barrier emptied = ring.emptied();
      ring.advance();
      if (left > 1) stage = ring.wait_until_full();
      finish_wide_products<1>();
      prepare(stage, 0);
      finish_wide_products();
      emptied.arrive();
    }
  }
};

/// A step of a tile in shared memory. `halves(k)` is this team's rows at inputs 16k on.
class Bf16Tile {
 public:
  static constexpr int kStepBytes = kTileRows * kFloatSpanBytes;

  TERRACE_DEVICE explicit Bf16Tile(const std::byte* start) : start_(start) {}

  TERRACE_DEVICE TileA halves(int k) const {
    TileA tile = load_tile_a([&](int line, int half) {
      return start_ + ((2 * k + half) * kTileRows + row_of_line(team() % 2 * 16 + line)) * 16;
    });
    TERRACE_UNROLL
    for (uint32_t& word : tile.at) word = bf16_pair_as_f16(word);
    return tile;
  }

 private:
  const std::byte* start_;
};

class TwoBitTile {
 public:
  static constexpr int kStepBytes = TileLayout<blocks::Q2_0>::kBytes;

  TERRACE_DEVICE explicit TwoBitTile(const std::byte* start) : words_(start + 8 * pair()) {
    const auto scales = load<uint32_t>(start + 4 * 4 * kTileRows + 4 * pair());
    scales_[0] = pick_bytes(scales, 0, lane() < 16 ? 0x1010 : 0x3232);
    scales_[1] = pick_bytes(scales, 0, lane() < 16 ? 0x3232 : 0x1010);
  }

  /// Code 4n + b of a word is field n of byte b. A code masked into the mantissa of a power of two is added to that.
  TERRACE_DEVICE TileA halves(int k) const {
    const auto words = load<Words2>(words_ + k * 4 * kTileRows);
    const uint32_t selector = (lane() < 16 ? 0x5140 : 0x1504) + lane() % 2 * 0x2222;
    const uint32_t codes = pick_bytes(words.at[0], words.at[1], selector) >> (lane() & 2);
    const auto scaled = [](uint32_t fields, uint32_t mask, uint32_t power, uint32_t zero, uint32_t scale) {
      return f16_pair_fma(f16_pair_subtract(mask_into(fields, mask * 0x10001, power * 0x10001), zero * 0x10001), scale,
                          0);
    };
    return {{scaled(codes, 0x03, 0x6400, 0x6401, scales_[0]), scaled(codes, 0x300, 0x4400, 0x4500, scales_[1]),
             scaled(codes, 0x30, 0x5400, 0x5410, scales_[0]), scaled(codes >> 8, 0x30, 0x5400, 0x5410, scales_[1])}};
  }

 private:
  static TERRACE_DEVICE int pair() { return team() % 2 * 8 + lane() / 4; }

  const std::byte* words_;
  uint32_t scales_[2];
};

/// A lane's two neighbouring outputs, for each of its rows among `kRows`.
template <int kRows>
class OutputPairs {
 public:
  static constexpr int kCount = kRows / 4;

  /// `tile` is that of the first team. A lane whose outputs lie past `width` has no rows.
  TERRACE_DEVICE OutputPairs(int tile, const Item& item, int width)
      : column((tile + team() / 2) * kTileRows + team() % 2 * 16 + lane() / 4 * 2),
        row(item.first + lane() % 4 * 2),
        count_(column < width ? item.count - lane() % 4 * 2 : 0) {}

  static TERRACE_DEVICE int rows_on(int i) { return i / 2 * 8 + i % 2; }

  static TERRACE_DEVICE float2 of(const WideSums& sums, int i) {
    const float upper = sums.at[i / 2 * 4 + i % 2], lower = sums.at[i / 2 * 4 + i % 2 + 2];
    return lane() < 16 ? float2{upper, lower} : float2{lower, upper};
  }

  /// Stores `value_at(i)` for each row.
  template <class T, class ValueAt>
  TERRACE_DEVICE void write(T* values, int pitch, ValueAt value_at) const {
    pitch = here(pitch);
    T* first = values + int64_t{row} * pitch + column;
    TERRACE_UNROLL
    for (int i = 0; i < kCount; ++i) store_if(rows_on(i) < count_, first + rows_on(i) * pitch, value_at(i));
  }

  int column, row;

 private:
  int count_;
};

template <Ending kEnding, int kRows>
TERRACE_DEVICE void write_sums(const WideWork& work, const WideSums& sums, int tile, const Item& item) {
  const OutputPairs<kRows> pairs(tile, item, work.stack.tiles * kTileRows);
  const auto scaled = [&](int i) { return float2{pairs.of(sums, i).x * work.scale, pairs.of(sums, i).y * work.scale}; };
  const Input& out = work.out;
  if constexpr (kEnding == Ending::floats) {
    pairs.write(out.values, out.width, scaled);
  } else if constexpr (kEnding == Ending::bf16) {
    pairs.write(out.halves, out.width, [&](int i) { return to_bf16_pair(pairs.of(sums, i).x, pairs.of(sums, i).y); });
  } else if (pairs.column < out.width) {
    pairs.write(out.halves, out.width, [&](int i) { return to_clamped_pair(silu(scaled(i).x), silu(scaled(i).y)); });
  } else if (pairs.column < out.width + work.streams) {
    pairs.write(work.gains - out.width, work.streams, [&](int i) {
      return float2{2 * sigmoid(scaled(i).x), 2 * sigmoid(scaled(i).y)};
    });
  }
}

/// Takes the least form that holds the item's rows. Forms share no sums, or the compiler would serialise the products.
template <class Source, Ending kEnding, int kParts, int kRows = 32 / kParts>
TERRACE_DEVICE void multiply_item(const WideWork& work, const Item& item, Ring& ring) {
  if constexpr (kRows < kPromptRows) {
    if (item.count > kRows && (!work.geometry.tall() || work.geometry.rows > 2 * kRows))
      return multiply_item<Source, kEnding, kParts, kRows + 32 / kParts>(work, item, ring);
  }
  ItemSums sums = {};
  Source::template multiply<kRows, kParts>(work, ring, sums);
  TERRACE_UNROLL
  for (int part = 0; part < kParts; ++part) settle(sums[part]);
  if constexpr (kEnding == Ending::gated) {
    const OutputPairs<kRows> pairs(4 * item.group, item, work.out.width);
    pairs.write(work.out.halves, work.out.width, [&](int i) {
      const float2 gate = pairs.of(sums[0], i), up = pairs.of(sums[1], i);
      return to_clamped_pair(silu(gate.x) * up.x * work.scale, silu(gate.y) * up.y * work.scale);
    });
  } else {
    TERRACE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int skipped = work.geometry.tall() ? part * work.geometry.rows / 2 : 0;
      write_sums<kEnding, kRows>(work, sums[part],
                                 item.group * work.geometry.tiles + (work.geometry.tall() ? 0 : 4 * part),
                                 {item.group, item.expert, item.first + skipped, item.count - skipped});
    }
  }
}

/// Takes the streams in turn. It sends for each before it multiplies.
TERRACE_DEVICE void mix_item(const WideWork& work, const Item& item, Ring& ring) {
  using Pairs = OutputPairs<kPromptRows>;
  const int width = work.out.width, pitch = work.streams * width;
  const Pairs pairs(4 * item.group, item, width);
  const uint16_t* stream = work.normalised + int64_t{pairs.row} * pitch + least(pairs.column, width - 2);
  float2 totals[Pairs::kCount] = {};
  TERRACE_KEEP_LOOP
  for (int pass = 0; pass < work.streams; ++pass, stream += width) {
    const int row_pitch = here(pitch), last = here(item.count - 1 - lane() % 4 * 2);
    uint32_t values[Pairs::kCount];
    TERRACE_UNROLL
    for (int i = 0; i < Pairs::kCount; ++i)
      values[i] = load<uint32_t>(stream + least(pairs.rows_on(i), last) * row_pitch);
    ItemSums sums = {};
    FromRegisters<Bf16Tile>::multiply<kPromptRows, 1>(work, ring, sums);
    settle(sums[0]);
    TERRACE_UNROLL
    for (int i = 0; i < Pairs::kCount; ++i) {
      const float2 gates = pairs.of(sums[0], i);
      totals[i] = {fused(sigmoid(gates.x), from_f16(values[i]), totals[i].x),
                   fused(sigmoid(gates.y), from_f16(values[i] >> 16), totals[i].y)};
    }
  }
  const auto mean = [&](int i) { return float2{totals[i].x * work.scale, totals[i].y * work.scale}; };
  pairs.write(work.out.values, width, mean);
  pairs.write(work.out.halves, width, [&](int i) { return to_clamped_pair(mean(i).x, mean(i).y); });
}

/// The endings that both kernels have.
template <class Experts, class Dense>
TERRACE_DEVICE void multiply_any(const WideWork& work, const Item& item, Ring& ring) {
  if (work.ending == Ending::gated) return multiply_item<Experts, Ending::gated, 2>(work, item, ring);
  if (work.ending == Ending::bf16) return multiply_item<Experts, Ending::bf16, 2>(work, item, ring);
  if (work.geometry.tiles == 8 || work.geometry.tall())
    return multiply_item<Dense, Ending::floats, 2>(work, item, ring);
  multiply_item<Dense, Ending::floats, 1>(work, item, ring);
}

/// A block's shared memory, and its share of the work.
struct WideBlock {
  static constexpr int kRingBytes = WideWork::kMostStages * Ring::kBarrierBytes;

  TERRACE_DEVICE WideBlock(const WideWork& work, std::byte* shared, int fillers)
      : spare(shared + work.spare_at()),
        ring(shared, work.stages, work.stage_bytes(), spare, fillers, WideWork::kMultipliers) {
    if (thread() < 8) Barrier{room_barriers().address + 8 * thread()}.reset(1);
    TERRACE_KEEP_LOOP
    for (int part = 0; part < work.stack.count; ++part) {
      const Matrix& matrix = work.stack.parts[part];
      for (int at = 16 * thread(); at < matrix.codebook_bytes; at += 16 * threads()) {
        store(shared + work.codebooks_at[part] + at, load_constant<Words4>(matrix.codebook + at / 4));
      }
    }
    await_inputs();
    Items::share_out(work, share());
    block_sync();
  }

  TERRACE_DEVICE Barrier room_barriers() const { return {shared_address(spare) + kRingBytes}; }
  TERRACE_DEVICE int* share() const { return reinterpret_cast<int*>(spare + kRingBytes + 8 * 8); }

  std::byte* spare;
  Ring ring;
};

TERRACE_DEVICE void run(const WideUnpacked& task, std::byte* shared) {
  const WideWork& work = task.work;
  WideBlock block(work, shared, work.geometry.tall() ? 128 + 4 : 256 + 8);
  Items items(work, block.share());
  if (squad() >= 2) {
    shed_registers<96>();
    Unpacker(work, block.ring, shared, block.room_barriers()).run(items);
  } else {
    claim_registers<160>();
    for (; !items.done(); items.advance()) multiply_any<FromLines, FromLines>(work, items.item(), block.ring);
  }
}

TERRACE_DEVICE void run(const WideDirect& task, std::byte* shared) {
  const WideWork& work = task.work;
  WideBlock block(work, shared, 256 + 8);
  Items items(work, block.share());
  if (squad() >= 2) {
    shed_registers<40>();
    fill_directly(work, items, block.ring);
  } else {
    claim_registers<216>();
    for (; !items.done(); items.advance()) {
      const Item item = items.item();
      if (work.ending == Ending::mixed) {
        mix_item(work, item, block.ring);
      } else if (work.ending == Ending::activated) {
        multiply_item<FromRegisters<Bf16Tile>, Ending::activated, 1>(work, item, block.ring);
      } else {
        multiply_any<FromRegisters<TwoBitTile>, FromRegisters<Bf16Tile>>(work, item, block.ring);
      }
    }
  }
}

#else

TERRACE_DEVICE void run(const WideUnpacked& /*task*/, std::byte* /*shared*/) { __trap(); }
TERRACE_DEVICE void run(const WideDirect& /*task*/, std::byte* /*shared*/) { __trap(); }

#endif

}  // namespace terrace::gpu::kernels
