#pragma once

// The product of a tile and a few rows, in the arithmetic of ops/exact.h.
//
// A lane unpacks a span of its own weight row into registers, and multiplies it by each row's staged activations.
// Weights are sent for before the inputs exist, while the last kernel still runs.

#include "backend/gpu/kernels/signed_types.h"

namespace terrace::gpu::kernels {

/// What ops/exact.h calls t, for group `j` of a span.
template <class Type>
TERRACE_DEVICE float dot_group(const blocks::Group& group, const RoundedSpan& x, int j) {
  constexpr bool kSplit = Type::kSplitScale, kSummed = Type::kBias != 0 || Type::kHasOffset;
  const Words2 sums = kSummed ? load<Words2>(x.sums + 2 * j) : Words2{};
  const int n[2] = {static_cast<int>(sums.at[0] + (kSplit ? 0 : sums.at[1])), static_cast<int>(sums.at[1])};
  int d[2] = {-Type::kBias * n[0], -Type::kBias * n[1]};
  TERRACE_UNROLL
  for (int h = 0; h < 2; ++h) {
    const Words4 codes = load<Words4>(x.codes + 8 * j + 4 * h);
    int& sum = d[kSplit ? h : 0];
    TERRACE_UNROLL
    for (int w = 0; w < 4; ++w) sum = dot4(group.codes[4 * h + w], codes.at[w], sum);
  }
  float t = blocks::times(group.scale[0], d[0]);
  if (kSplit) t = fused(group.scale[1], static_cast<float>(d[1]), t);
  if (Type::kHasOffset) t = fused(group.offset[0], static_cast<float>(n[0]), t);
  if (Type::kHasOffset && kSplit) t = fused(group.offset[1], static_cast<float>(n[1]), t);
  return t;
}

template <class Type>
TERRACE_DEVICE float dot_codes(const SpanGroups& weights, const RoundedSpan& x) {
  const Quad steps = load<Quad>(x.steps);
  float total = 0;
  TERRACE_UNROLL
  for (int j = 0; j < exact::kSpanGroups; ++j) total = fused(dot_group<Type>(weights.at[j], x, j), steps.at[j], total);
  return total;
}

template <TensorType kType>
TERRACE_DEVICE float dot_floats(const FloatSpan& weights, const Quad* x) {
  constexpr int kQuads = kType == TensorType::F32 ? 8 : 16;
  float sums[2] = {};
  TERRACE_UNROLL
  for (int q = 0; q < kQuads; ++q) {
    Quad values;
    if constexpr (kType == TensorType::F32) {
      values = __builtin_bit_cast(Quad, weights.at[q]);
    } else {
      const uint32_t* words = weights.at[q / 2].at + q % 2 * 2;
      values = kType == TensorType::BF16 ? from_bf16(words[0], words[1]) : from_halves(words[0], words[1]);
    }
    const Quad inputs = x[q];
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) sums[i % 2] = fused(values.at[i], inputs.at[i], sums[i % 2]);
  }
  return sums[0] + sums[1];
}

/// Where a team finds its staged spans.
struct Staged {
  const std::byte* first;
  int row_bytes;
};

/// A team's part of a round: `count` consecutive spans of `rows` rows.
struct Share {
  int first, count, rows;
  std::byte* room;  ///< their cells
  int row_bytes;

  /// Replaces the inputs in the cell at `offset` with the team's sums.
  TERRACE_DEVICE void keep(int offset, float sum) const {
    team_sync();
    store(room + offset + 4 * lane(), sum);
  }

  /// Calls `stage(row, to)` for each row.
  template <class Stage>
  TERRACE_DEVICE Staged stage_rows(Stage stage) const {
    TERRACE_KEEP_LOOP
    for (int row = 0; row < rows; ++row) stage(row, room + row * row_bytes);
    return {room, row_bytes};
  }
};

/// Stages the rows `row_of(0)`, `row_of(1)` and so on of `x`.
template <class RowOf>
TERRACE_DEVICE Staged stage_stored(const Matrix& matrix, const Input& x, const Share& share, RowOf row_of) {
  const int each = matrix.cell_bytes();
  const int start = share.first * each, row_bytes = matrix.quantised() ? matrix.spans * each : 4 * x.width;
  const void* rows = matrix.quantised() ? static_cast<const void*>(x.spans) : x.values;
  return share.stage_rows([&](int row, std::byte* to) {
    const std::byte* from = static_cast<const std::byte*>(rows) + row_of(row) * row_bytes;
    TERRACE_KEEP_LOOP
    for (int at = 16 * lane(); at < share.count * each; at += 16 * 32) {
      start_copy(to + at, from + least(start + at, row_bytes - 16), start + at < row_bytes);
    }
  });
}

/// Stages the values `quad_at(row, column)` for columns from `low` up to `high`, and zeros for others.
template <class QuadAt>
TERRACE_DEVICE Staged stage_computed(const Matrix& matrix, const Share& share, int low, int high, QuadAt quad_at) {
  const int start = share.first * matrix.span_values, values = share.count * matrix.span_values;
  return share.stage_rows([&](int row, std::byte* to) {
    TERRACE_KEEP_LOOP
    for (int done = 0; done < values; done += kSpanValues) {
      const int at = done + 4 * lane(), column = start + at;
      const Quad quad = at < values && column >= low && column < high ? quad_at(row, column) : Quad{};
      if (matrix.quantised()) {
        store_rounded(reinterpret_cast<RoundedSpan*>(to), at, quad, true);
      } else if (at < values) {
        store(to + 4 * at, quad);
      }
    }
  });
}

TERRACE_DEVICE void await_staging() {
  finish_copies();
  team_sync();
}

/// For kernels that stage before they unpack, which then share one instance of `multiply_quantised`.
struct AlreadyStaged {
  TERRACE_DEVICE void operator()() const {}
};

/// `stage()` fills the cells. It is called once the first span is in registers, and so is copied for each type.
template <class Stage>
TERRACE_DEVICE void multiply_quantised(const Matrix& matrix, const std::byte* tile, const uint32_t* codebook,
                                       const Share& share, Stage stage) {
  if (share.count == 0) stage();
  blocks::visit(matrix.type, [&]<class Stored>(Stored) {
    using Type = Signed<Stored>;
    TERRACE_KEEP_LOOP
    for (int i = 0; i < share.count; ++i) {
      const SpanGroups weights = unpack_span<Type, Reads::once>(tile, matrix.inputs, codebook, share.first + i);
      if (i == 0) {
        stage();
        await_staging();
      }
      int cell = i * static_cast<int>(sizeof(RoundedSpan));
      TERRACE_KEEP_LOOP
      for (int row = 0; row == 0 || row < share.rows; ++row, cell += share.row_bytes) {
        share.keep(cell, dot_codes<Type>(weights, *reinterpret_cast<const RoundedSpan*>(share.room + cell)));
      }
    }
  });
}

/// The first span is in registers before `stage()` is called, which returns a `Staged`.
template <class Stage>
TERRACE_DEVICE void multiply_floats(const Matrix& matrix, const std::byte* tile, const Share& share, Stage stage) {
  FloatSpan weights = load_float_span<Reads::once>(tile, least(share.first, matrix.spans - 1));
  const Staged staged = stage();
  await_staging();
  const auto multiply_as = [&]<TensorType kType>() {
    // One loop over spans and rows, since in a loop of its own a span would be converted ahead, into twice the
    // registers.
    TERRACE_KEEP_LOOP
    for (int i = 0, row = 0; i < share.count;) {
      const int cell = 4 * i * matrix.span_values;
      const auto* x = reinterpret_cast<const Quad*>(staged.first + row * staged.row_bytes + cell);
      share.keep(row * share.row_bytes + cell, dot_floats<kType>(weights, x));
      if (++row < share.rows) continue;
      row = 0;
      if (++i < share.count) weights = load_float_span<Reads::once>(tile, share.first + i);
    }
  };
  if (matrix.type == TensorType::BF16) return multiply_as.template operator()<TensorType::BF16>();
  if (matrix.type == TensorType::F16) return multiply_as.template operator()<TensorType::F16>();
  multiply_as.template operator()<TensorType::F32>();
}

/// Adds `count` floats that lie `kPitch` bytes apart to `total`, in order. The step waits for each instruction, so none
/// tests a bound.
template <int kPitch = 4 * kTileRows>
TERRACE_DEVICE float add_tiles(const std::byte* next, int count, float total = 0) {
  const auto add_runs = [&]<int kRun>() {
    TERRACE_KEEP_LOOP
    for (; count >= kRun; count -= kRun, next += kRun * kPitch) {
      TERRACE_UNROLL
      for (int i = 0; i < kRun; ++i) total += load<float>(next + i * kPitch);
    }
  };
  add_runs.template operator()<20>();
  add_runs.template operator()<4>();
  add_runs.template operator()<1>();
  return total;
}

/// Likewise, for cells of any size.
TERRACE_DEVICE float add_cells(float total, const std::byte* next, int pitch, int count) {
  if (pitch == sizeof(RoundedSpan)) return add_tiles<sizeof(RoundedSpan)>(next, count, total);
  return pitch == kLargestCell ? add_tiles<kLargestCell>(next, count, total) : add_tiles(next, count, total);
}

/// Spans `first` to `end` of one tile.
struct Strand {
  const Matrix& matrix;
  const std::byte* tile;
  int first, end;
  int depth = 0;  ///< if less than the crew's will do
};

TERRACE_DEVICE Strand whole_tile(const Matrix& matrix, const std::byte* tiles, int tile) {
  return {matrix, tiles + matrix.tile_offset(tile), 0, matrix.spans};
}

/// The rows of a block whose grid has groups of rows along y.
struct RowGroup {
  int first, count;
};

TERRACE_DEVICE RowGroup row_group(const Crew& crew, int rows) {
  return {block_y() * crew.rows, crew.rows == 1 ? 1 : least(crew.rows, rows - block_y() * crew.rows)};
}

class DecodeBlock {
 public:
  /// Keeps the codebook of `main` in shared memory, where scattered reads are several times cheaper.
  TERRACE_DEVICE DecodeBlock(const Crew& crew, const Matrix& main, std::byte* shared)
      : crew_(crew), strand_(crew.strands == 1 ? 0 : team() / crew.members), shared_(shared) {
    if (main.codebook_bytes == 0 || main.codebook_bytes > crew.codebook_bytes) return;
    kept_codebook_ = main.codebook;
    TERRACE_KEEP_LOOP
    for (int at = 4 * thread(); 4 * at < main.codebook_bytes; at += 4 * threads()) {
      start_copy(shared + 4 * at, main.codebook + at);
    }
    finish_copies();
    block_sync();
  }

  /// The strand that this team works on.
  TERRACE_DEVICE int strand() const { return strand_; }

  /// The whole block calls `ready()` once, which must await the inputs. Then each team calls `stage(Share)`, which
  /// returns a `Staged`, in each round.
  template <bool kUnpackFirst = false, class Ready, class Stage>
  TERRACE_DEVICE void multiply(const Strand& strand, int rows, Ready ready, Stage stage) const {
    const Matrix& matrix = strand.matrix;
    const int member = team() - strand_ * crew_.members, depth = strand.depth > 0 ? strand.depth : crew_.depth;
    std::byte* const cells = shared_ + crew_.codebook_bytes + strand_ * crew_.rows * crew_.row_bytes();
    Share share{.first = strand.first + member * depth,
                .count = 0,
                .rows = rows,
                .room = cells + member * depth * matrix.cell_bytes(),
                .row_bytes = crew_.row_bytes()};
    TERRACE_KEEP_LOOP
    for (int round = 0; round < crew_.rounds; ++round, share.first += crew_.members * depth) {
      share.count = greatest(0, least(depth, strand.end - share.first));
      if (const int start = share.first * matrix.span_bytes; share.count > (matrix.quantised() ? 0 : 1)) {
        prefetch(strand.tile + start, least(share.count * matrix.span_bytes, matrix.tile_bytes - start));
      }
      if (round > 0) block_sync();
      const auto ready_and_stage = [&] {
        if (round == 0) ready();
        return stage(share);
      };
      if (matrix.quantised()) {
        const uint32_t* codebook =
            matrix.codebook == kept_codebook_ ? reinterpret_cast<const uint32_t*>(shared_) : matrix.codebook;
        if constexpr (kUnpackFirst) {
          multiply_quantised(matrix, strand.tile, codebook, share, ready_and_stage);
        } else {
          ready_and_stage();
          multiply_quantised(matrix, strand.tile, codebook, share, AlreadyStaged{});
        }
      } else {
        multiply_floats(matrix, strand.tile, share, ready_and_stage);
      }
      block_sync();
      const int spans = least(crew_.members * depth, strand.end - share.first + member * depth);
      TERRACE_KEEP_LOOP
      for (int row = member; row < rows; row += crew_.members) {
        float& kept = total(strand_, row);
        kept = add_cells(round > 0 ? kept : 0, cells + row * share.row_bytes + 4 * lane(), matrix.cell_bytes(), spans);
      }
    }
  }

  /// This lane's result for a row. After `multiply`, the strand's member `row % members` has it, and others after a
  /// barrier.
  TERRACE_DEVICE float& total(int strand, int row) const {
    return reinterpret_cast<float*>(shared_ + crew_.totals_at())[(strand * crew_.rows + row) * kTileRows + lane()];
  }

 private:
  const Crew& crew_;
  int strand_;
  std::byte* shared_;
  const uint32_t* kept_codebook_ = nullptr;
};

/// The depth that spreads `spans` over the crew, which may be planned for more.
TERRACE_DEVICE int depth_for(const Crew& crew, int spans) {
  if (crew.rounds > 1 || crew.depth == 1) return crew.depth;
  return static_cast<int>(ceil_div<uint32_t>(spans, crew.members));
}

/// Gives `DecodeProduct` its crew as it was planned.
struct AnyShape {
  static constexpr bool kUnpackFirst = false, kOneRow = false;

  TERRACE_DEVICE const Crew& crew(const Crew& planned) const { return planned; }
};

/// The first blocks of a grid often start long before the others, and send for the weights of all.
TERRACE_DEVICE void prefetch_for_grid(const std::byte* weights, int bytes, int block) {
  constexpr int kEarlyBlocks = 32;
  const int each = round_up(bytes / kEarlyBlocks, 128);
  if (block < kEarlyBlocks && team() == 1) prefetch(weights + block * each, least(each, bytes - block * each));
}

}  // namespace terrace::gpu::kernels
