#pragma once

// Decode products of held BF16 weights on matrix units, where eight rows cost about what one does.

#include "backend/gpu/kernels/decode_core.h"
#include "backend/gpu/kernels/held_arguments.h"

namespace terrace::gpu::kernels {

/// Two inputs as their nearest bf16, and as what remains.
struct SplitPair {
  uint32_t high, low;
};

TERRACE_DEVICE SplitPair split(float first, float second) {
  const uint32_t high = to_bf16_pair(first, second);
  return {high, to_bf16_pair(first - float_from_bits(high << 16), second - float_from_bits(high & 0xffff0000U))};
}

/// Stores four inputs in two lines, `pitch` bytes apart.
TERRACE_DEVICE void store_split(std::byte* to, int pitch, const Quad& quad) {
  const SplitPair first = split(quad.at[0], quad.at[1]), second = split(quad.at[2], quad.at[3]);
  store(to, Words2{{first.high, second.high}});
  store(to + pitch, Words2{{first.low, second.low}});
}

TERRACE_DEVICE void store_split(std::byte* to, int pitch, float value) {
  const SplitPair pair = split(value, 0);
  store(to, static_cast<uint16_t>(pair.high));
  store(to + pitch, static_cast<uint16_t>(pair.low));
}

/// Calls `use(row, load(row))` for each row, with the loads of several in flight. The last row may come again.
template <int kRows, class Load, class Use>
TERRACE_DEVICE void for_each_row(int rows, Load load, Use use) {
  constexpr int kInFlight = kRows == 1 ? 1 : 4;
  TERRACE_KEEP_LOOP
  for (int first = 0; first < rows; first += kInFlight) {
    decltype(load(0)) loaded[kInFlight];
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) loaded[i] = load(least(first + i, rows - 1));
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) use(least(first + i, rows - 1), loaded[i]);
  }
}

/// Calls `pass(RowGroup)` for all rows.
template <class Task, int kRows, class Pass>
TERRACE_DEVICE void for_each_pass(const Held<Task, kRows>& held, Pass pass) {
  const int rows = kRows == 1 ? 1 : held.task.rows, each = kRows == 1 ? 1 : held.pass_rows;
  TERRACE_KEEP_LOOP
  for (int first = 0; first < rows; first += each) {
    if (first > 0) block_sync();
    pass(RowGroup{first, least(each, rows - first)});
  }
}

/// A team multiplies `columns` of a tile by the lines of `rows` rows, and writes a tile of sums for each row. Those may
/// replace its own lines.
template <int kRows, int kMostColumns>
TERRACE_DEVICE void multiply_lines(const std::byte* weights, int columns, const std::byte* lines, int pitch, int rows,
                                   std::byte* out, int out_pitch) {
  constexpr int kGroups = ceil_div(kRows, 4);
  NarrowSums sums[2][kGroups] = {};
  TERRACE_UNROLL
  for (int eight = 0; 8 * eight < kMostColumns; eight += 2) {
    if (8 * eight >= columns) break;
    NarrowB inputs[kGroups];
    TERRACE_UNROLL
    for (int g = 0; g < kGroups; ++g) {
      inputs[g] = load_narrow_b(
          [&](int line, int half) { return lines + least(8 * g + line, 2 * rows - 1) * pitch + 16 * (eight + half); });
    }
    TERRACE_UNROLL
    for (int m = 0; m < 2; ++m) {
      const NarrowA tile = load_narrow_a(
          [&](int line, int half) { return weights + 16 * ((eight + half) * kTileRows + 16 * m + line); });
      TERRACE_UNROLL
      for (int g = 0; g < kGroups; ++g) multiply_add(sums[m][g], tile, inputs[g]);
    }
  }
  team_sync();
  TERRACE_UNROLL
  for (int g = 0; g < kGroups; ++g) {
    const int row = 4 * g + lane() % 4;
    if (row >= rows) continue;
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* pair = sums[i / 2][g].at + i % 2 * 2;
      store(out + row * out_pitch + 4 * (8 * i + lane() / 4), pair[0] + pair[1]);
    }
  }
}

/// A block's work on a `HeldSlice`. A team has a cell for each row: two lines, which the sums then replace.
template <int kRows>
class SliceBlock {
 public:
  /// A float of a cell that neither lines nor sums use.
  static constexpr int kSpare = HeldSlice::kTeamColumns / 2;

  /// Sends for the columns of `tile` from `first` on.
  TERRACE_DEVICE SliceBlock(const std::byte* tile, int first, const HeldSlice& slice, int pass_rows, std::byte* shared)
      : copier_(shared + team() * BulkCopier::kSharedBytes),
        start_(team() * kMost),
        columns_(slice.columns % kMost == 0 ? kMost : least(+kMost, slice.columns - start_)),
        teams_(slice.teams()),
        team_bytes_((kRows == 1 ? 1 : pass_rows) * HeldSlice::kCellBytes),
        weights_(shared + kCopierBytes + start_ * kColumnBytes),
        cells_(shared + kCopierBytes + slice.weight_bytes()) {
    copier_.start(weights_, tile + (first + start_) * kColumnBytes, columns_ * kColumnBytes);
  }

  /// Whether this lane has a quad of the slice, and where it is. Lanes without one repeat the last.
  TERRACE_DEVICE bool inside() const { return 4 * lane() < columns_; }
  TERRACE_DEVICE int column() const { return start_ + least(4 * lane(), columns_ - 4); }

  TERRACE_DEVICE std::byte* cell(int row) const { return cells_ + team() * team_bytes_ + row * HeldSlice::kCellBytes; }

  TERRACE_DEVICE void stage(int row, const Quad& quad) const { store_split(cell(row) + 8 * lane(), kPitch, quad); }

  TERRACE_DEVICE void multiply(int rows) {
    copier_.finish();
    // With a constant length, the loads of all steps can be in flight.
    if (columns_ == kMost) {
      multiply_lines<kRows, kMost>(weights_, kMost, cell(0), kPitch, rows, cell(0), HeldSlice::kCellBytes);
    } else {
      multiply_lines<kRows, kMost>(weights_, columns_, cell(0), kPitch, rows, cell(0), HeldSlice::kCellBytes);
    }
    block_sync();
  }

  /// The sum of one float of all the teams' cells, after `multiply`.
  TERRACE_DEVICE float total(int row, int index) const {
    const std::byte* first = cells_ + row * HeldSlice::kCellBytes + 4 * index;
    float sum = 0;
    TERRACE_UNROLL
    for (int i = 0; i < kMostHeldTeams; ++i) sum += i < teams_ ? load<float>(first + i * team_bytes_) : 0;
    return sum;
  }

 private:
  static constexpr int kMost = HeldSlice::kTeamColumns, kColumnBytes = 2 * kTileRows, kPitch = line_bytes(kMost);

  BulkCopier copier_;
  int start_, columns_, teams_, team_bytes_;
  std::byte *weights_, *cells_;
};

TERRACE_DEVICE const std::byte* stack_tile(const MatrixStack& stack, int tile) {
  const int part = stack.part_of(tile);
  return stack.parts[part].tiles + stack.parts[part].tile_offset(tile - stack.first_tile[part]);
}

template <int kRows>
TERRACE_DEVICE void run(const Held<DecodeProduct, kRows>& held, std::byte* shared) {
  const DecodeProduct& task = held.task;
  const HeldSlice slice{task.x.width / RouterLogits::kMostPlanes};
  const int plane = block_z(), first = plane * slice.columns;
  SliceBlock<kRows> block(stack_tile(held.task.stack, block_x()), first, slice, held.pass_rows, shared);
  const float* x = task.x.values + first + block.column();
  await_inputs();
  for_each_pass(held, [&](const RowGroup& rows) {
    for_each_row<kRows>(
        rows.count, [&](int row) { return load<Quad>(x + (rows.first + row) * task.x.width); },
        [&](int row, const Quad& quad) { block.stage(row, quad); });
    block.multiply(rows.count);
    TERRACE_KEEP_LOOP
    for (int row = team(); row < rows.count; row += teams()) {
      task.out.row((rows.first + row) * task.planes + plane)[block_x() * kTileRows + lane()] = block.total(row, lane());
    }
  });
}

/// The task with its shape as constants.
template <class Task>
TERRACE_DEVICE Task with_held_shape(Task task) {
  task.streams.count = HeldHyper::kStreams;
  task.streams.width = HeldHyper::kWidth;
  task.slices.rank = HeldHyper::kRank;
  if constexpr (std::is_same_v<Task, HyperUp>) {
    task.up.inputs = HeldHyper::kRank;
    task.out.width = HeldHyper::kWidth;
  }
  return task;
}

/// The blocks of the first tile also pass on the updated streams and their squares.
template <int kRows>
TERRACE_DEVICE void run(const Held<HyperDown, kRows>& held, std::byte* shared) {
  const HyperDown task = with_held_shape(held.task);
  const Streams& streams = task.streams;
  const HeldSlice slice{streams.width / HyperSlices::kPerStream};
  const int c = block_z() / HyperSlices::kPerStream, first = block_z() * slice.columns;
  SliceBlock<kRows> block(stack_tile(held.task.stack, block_x()), first, slice, held.pass_rows, shared);
  const int at = first + block.column();
  const Quad norm = load<Quad>(task.norm + at);
  await_inputs();
  for_each_pass(held, [&](const RowGroup& rows) {
    for_each_row<kRows>(
        rows.count, [&](int row) { return updated_stream(streams, rows.first + row, c, at - c * streams.width); },
        [&](int row, const Quad& quad) {
          block.stage(row, quad * norm);
          if (block_x() > 0) return;
          store(task.slices.updated + (rows.first + row) * streams.count * streams.width + at, quad);
          store(block.cell(row) + 4 * block.kSpare, sum(block.inside() ? dot(quad, quad) : 0));
        });
    block.multiply(rows.count);
    const int slices = HyperSlices::kPerStream * streams.count;
    TERRACE_KEEP_LOOP
    for (int job = team(); job < 2 * rows.count; job += teams()) {
      const int row = job / 2;
      const bool squares = job % 2 != 0;
      if (squares && block_x() > 0) continue;
      float* sums = task.slices.sums + ((rows.first + row) * slices + block_z()) * task.slices.pitch();
      sums[(squares ? task.slices.squares_at() : block_x() * kTileRows) + lane()] =
          block.total(row, squares ? block.kSpare : lane());
    }
  });
}

/// A team's part in finishing one row's sums of `HyperDown`.
class HeldGather {
  static constexpr int kStreams = HeldHyper::kStreams, kRank = HeldHyper::kRank, kWidth = HeldHyper::kWidth;
  static constexpr int kSlices = HyperSlices::kPerStream * kStreams;

 public:
  TERRACE_DEVICE HeldGather(const HyperUp& task, int row)
      : task_(task),
        row_(row),
        sums_(task.slices.sums + row * kSlices * task.slices.pitch()),
        squares_(sums_[lane() % kSlices * task.slices.pitch() + task.slices.squares_at()]) {}

  /// Writes a float or a quad of the inputs of `up` to the row's two lines, or sets the gains.
  template <class Values>
  TERRACE_DEVICE void activate(int column, std::byte* lines) const {
    Values parts[kSlices], total{};
    TERRACE_UNROLL
    for (int s = 0; s < kSlices; ++s) parts[s] = load<Values>(sums_ + s * task_.slices.pitch() + column);
    const float factors = factor();
    TERRACE_UNROLL
    for (int s = 0; s < kSlices; s += 2) total = fused(parts[s] + parts[s + 1], from_lane(factors, s), total);
    const Values mean = total * (1.0F / kStreams), gate = sigmoid(mean);
    if (column < kRank) store_split(lines + 2 * column, HeldHyper::kPitch, mean * gate);
    if (column >= kRank && column < kRank + kStreams && block_x() == 0 && task_.slices.injects)
      store(task_.streams.gains + row_ * kStreams + column - kRank, gate * 2);
  }

  /// Where this lane's quad of the block's tiles lies in a row of all streams.
  static TERRACE_DEVICE int stream_column() { return lane() / 8 * kWidth + block_x() * kTileRows + lane() % 8 * 4; }

  /// Writes that quad back to its stream, and returns it normalised.
  TERRACE_DEVICE Quad normalise(const Quad& norm) const {
    const Quad value = load<Quad>(task_.slices.updated + row_ * kStreams * kWidth + stream_column());
    store(task_.streams.stream(row_, 0) + stream_column(), value);
    return value * from_lane(factor(), lane() / 8 * HyperSlices::kPerStream) * norm;
  }

 private:
  /// That of the stream of slice `lane() % kSlices`.
  TERRACE_DEVICE float factor() const {
    return rms_factor(sum<HyperSlices::kPerStream>(squares_), kWidth, task_.epsilon);
  }

  const HyperUp& task_;
  int row_;
  const float* sums_;
  float squares_;
};

/// All teams gather. Then two for each stream multiply, while the others normalise the streams.
template <int kRows>
TERRACE_DEVICE void run(const Held<HyperUp, kRows>& held, std::byte* shared) {
  constexpr int kStreams = HeldHyper::kStreams, kRank = HeldHyper::kRank, kPitch = HeldHyper::kPitch;
  constexpr int kTeamBytes = kTileRows * kRank, kRowFloats = 3 * kStreams * kTileRows;
  // A lone row is shared out more finely, which also takes fewer registers.
  using Values = std::conditional_t<kRows == 1, float, Quad>;
  constexpr int kEach = sizeof(Values) / 4, kTeamsEach = kMostHeldTeams / kEach;
  const HyperUp task = with_held_shape(held.task);
  std::byte* const weights = shared + kCopierBytes + team() * kTeamBytes;
  std::byte* const lines = shared + kCopierBytes + HeldHyper::weight_bytes();
  auto* const normalised = reinterpret_cast<float*>(lines + (kRows == 1 ? 1 : held.pass_rows) * 2 * kPitch);
  float* const sums = normalised + kStreams * kTileRows;

  BulkCopier copier(shared + team() * BulkCopier::kSharedBytes);
  const bool multiplies = team() < 2 * kStreams;
  const int half = team() & 1, tile = team() / 2 * blocks_x() + block_x();
  if (multiplies) copier.start(weights, task.up.tiles + (2 * tile + half) * kTeamBytes, kTeamBytes);
  const Quad norm = load<Quad>(task.norm + HeldGather::stream_column());
  await_inputs();
  for_each_pass(held, [&](const RowGroup& rows) {
    const auto normalise = [&](int row) {
      store(normalised + row * kRowFloats + 4 * lane(), HeldGather(task, rows.first + row).normalise(norm));
    };
    // A lone row's sums leave the last team free.
    if (kRows == 1 && team() == kMostHeldTeams - 1) {
      normalise(0);
    } else {
      TERRACE_KEEP_LOOP
      for (int row = team() / kTeamsEach; row < rows.count; row += kEach) {
        HeldGather(task, rows.first + row)
            .activate<Values>(kEach * (thread() % (32 * kTeamsEach)), lines + 2 * row * kPitch);
      }
    }
    block_sync();
    if (multiplies) {
      copier.finish();
      multiply_lines<kRows, kRank / 2>(weights, kRank / 2, lines + half * kRank, kPitch, rows.count,
                                       reinterpret_cast<std::byte*>(sums + team() * kTileRows), 4 * kRowFloats);
    } else if (kRows > 1) {
      TERRACE_KEEP_LOOP
      for (int row = team() - 2 * kStreams; row < rows.count; row += kMostHeldTeams - 2 * kStreams) normalise(row);
    }
    block_sync();
    if (team() >= rows.count) return;
    const int at = team() * kRowFloats + lane();
    float total = 0;
    TERRACE_UNROLL
    for (int own = 0; own < kStreams * kTileRows; own += kTileRows) {
      total = fused(normalised[at + own], sigmoid(sums[at + 2 * own] + sums[at + 2 * own + kTileRows]), total);
    }
    store_input_tile(task.out, rows.first + team(), block_x(), total * (1.0F / kStreams));
  });
}

}  // namespace terrace::gpu::kernels
