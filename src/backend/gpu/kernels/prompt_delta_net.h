#pragma once

// A prompt's DeltaNet, a chunk of 16 tokens at a time on matrix units.
//
// With S the state before the chunk, γ_i the product of the decays up to token i, and r_ij = γ_i / γ_j:
//   u_i = Σ_j T_ij (v_j - γ_j S k_j), where T = (1 + [β_i r_ij k_i·k_j for j < i])⁻¹ diag(β)
//   o_i = γ_i S q_i + Σ_j M_ij u_j,   where M_ij = r_ij q_i·k_j for j ≤ i
//   S ← γ_15 S + Σ_j r_15j u_j k_jᵀ
// T and M need no state, so all chunks find them at once.
//
// Chunks start at multiples of 16, and one that a run leaves unfinished is done again from its `DeltaTail`. So a token
// meets the same arithmetic however its sequence is cut. Later tokens meet it with a weight of zero, which would not
// hide a NaN. So a NaN is taken out of k, v and β, and put in γ.

#include "backend/gpu/kernels/delta_net.h"
#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/lanes/tile_sums.h"

namespace terrace::gpu::kernels {

static_assert(sizeof(TileScratch) == kTileScratchBytes);

/// The chunks that a run touches. An index counts tokens from the start of the first.
struct ChunkedRun {
  TERRACE_DEVICE ChunkedRun(const StepLayout& step, int run)
      : first_row(step.run_starts[run]),
        start(step.rows[first_row]),
        begin(start.position % kDeltaChunk),
        end(begin + start.after + 1),
        first_line((first_row / kDeltaChunk + 2 * run) * kDeltaChunk) {}

  TERRACE_DEVICE bool has(int index) const { return index >= begin && index < end; }
  TERRACE_DEVICE int row(int index) const { return first_row + index - begin; }

  int first_row;
  RowPlace start;
  int begin, end;
  int first_line;  ///< in `DeltaChunks`
};

class ChunkPreparer {
  static constexpr int kRows = DeltaPrepare::kJobRows, kParts = kDeltaChunk / kRows, kPitch = DeltaPrepare::kPitch;

 public:
  TERRACE_DEVICE ChunkPreparer(const DeltaPrepare& task, std::byte* shared)
      : task_(task),
        layer_(task.layer),
        run_(layer_.step, block_z()),
        first_(block_x() * kDeltaChunk),
        group_(layer_.value_heads / layer_.key_heads),
        lines_(carve<uint16_t>(shared, 2 * kDeltaChunk * kPitch)),
        products_(carve<float>(shared, 2 * kDeltaChunk * kDeltaChunk)),
        spoilt_(carve<int>(shared, (2 + group_) * kParts)) {}

  TERRACE_DEVICE void run() const {
    await_inputs();
    if (first_ >= run_.end) return;
    for (int job = team(); job < (2 + group_) * kParts; job += teams()) make_inputs(job);
    block_sync();
    if (team() < 2) multiply_by_keys(team());
    block_sync();
    for (int pair = 2 * team(); pair < group_; pair += 2 * teams()) solve(least(pair + lane() / 16, group_ - 1));
  }

 private:
  TERRACE_DEVICE int value_head(int member) const {
    return layer_.grouped ? block_y() * group_ + member : member * layer_.key_heads + block_y();
  }

  /// Null unless the token lies before the run, and the state has yet to take it.
  TERRACE_DEVICE const DeltaTail::Token* earlier_token(int index, int member) const {
    if (index >= run_.begin) return nullptr;
    const DeltaTail& tail = layer_.tails[run_.start.slot * layer_.value_heads + value_head(member)];
    return index < tail.count ? tail.tokens + index : nullptr;
  }

  /// Each row is loaded once for four taps.
  TERRACE_DEVICE void convolve_rows(int first, int channel, Quad (&totals)[kRows]) const {
    constexpr int kTaps = 4;
    const int reach = layer_.tap_count - 1, count = run_.end - run_.begin;
    TERRACE_KEEP_LOOP
    for (int tap = 0; tap <= reach; tap += kTaps) {
      const int from = first - run_.begin - reach + tap;
      Quad values[kRows + kTaps - 1];
      TERRACE_UNROLL
      for (int i = 0; i < kRows + kTaps - 1; ++i) {
        const int row = least(from + i, count - 1), position = run_.start.position + row;
        values[i] = row >= 0        ? load<Quad>(layer_.qkv.row(run_.first_row + row) + channel)
                    : position >= 0 ? load<Quad>(layer_.history.at(run_.start.slot, position) + channel)
                                    : Quad{};
      }
      TERRACE_UNROLL
      for (int t = 0; t < kTaps; ++t) {
        if (tap + t > reach) continue;
        const Quad weights = load<Quad>(layer_.taps + (tap + t) * layer_.history.width + channel);
        TERRACE_UNROLL
        for (int i = 0; i < kRows; ++i) totals[i] = fused(values[i + t], weights, totals[i]);
      }
    }
  }

  /// A job is some rows of q, of k or of one v.
  TERRACE_DEVICE void make_inputs(int job) const {
    const int kind = job / kParts, line = job % kParts * kRows, member = greatest(kind - 2, 0);
    const int head = kind < 2 ? kind * layer_.key_heads + block_y() : 2 * layer_.key_heads + value_head(member);
    const int channel = head * kDeltaSize + 4 * lane();
    Quad totals[kRows] = {};
    convolve_rows(first_ + line, channel, totals);
    uint32_t spoilt = 0;
    TERRACE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int index = first_ + line + i;
      const Quad quad = delta_input(layer_, head, totals[i]);
      const float squares = dot(quad, quad);
      const bool sound = kind == 0 || squares == squares;
      Words2 halves{};
      if (run_.has(index) && sound)
        halves = {{to_clamped_pair(quad.at[0], quad.at[1]), to_clamped_pair(quad.at[2], quad.at[3])}};
      if (run_.has(index) && !sound) spoilt = greatest<uint32_t>(spoilt, kDeltaChunk - line - i);
      if (const DeltaTail::Token* token = earlier_token(index, member); token != nullptr && kind > 0) {
        halves = load<Words2>((kind == 1 ? token->key : token->value) + 4 * lane());
      }
      store(task_.chunks.inputs + int64_t{run_.first_line + index} * layer_.history.width + channel, halves);
      if (kind < 2) store(lines_ + (kind * kDeltaChunk + line + i) * kPitch + 4 * lane(), halves);
    }
    spoilt_[job] = static_cast<int>(team_max(spoilt));
  }

  TERRACE_DEVICE void multiply_by_keys(int kind) const {
    TileSums sums{};
    TERRACE_KEEP_LOOP
    for (int k = 0; k < kDeltaSize; k += 16) {
      const auto lines = [&](int which) {
        return [=, this](int line, int half) { return lines_ + (which * kDeltaChunk + line) * kPitch + k + 8 * half; };
      };
      multiply_add(sums, load_tile_a(lines(kind)), load_tile_b(lines(1)));
    }
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) {
      products_[(kind * kDeltaChunk + TileSums::row(i)) * kDeltaChunk + TileSums::column(i)] = sums.at[i];
    }
  }

  /// Each half of a team takes a value head, and each lane a column of T and M. The decays only scale the inverse.
  TERRACE_DEVICE void solve(int member) const {
    const int head = value_head(member), own = lane() % 16, index = first_ + own;
    Quad gates{{1, 0}};
    if (run_.has(index)) gates = delta_gates(layer_, run_.row(index), head);
    if (const DeltaTail::Token* token = earlier_token(index, member)) gates = {{token->decay, token->beta}};
    int spoilt = gates.at[0] + gates.at[1] >= 0 ? 0 : kDeltaChunk - own;
    TERRACE_UNROLL
    for (int i = 0; i < kParts; ++i) {
      spoilt = greatest(spoilt, greatest(spoilt_[kParts + i], spoilt_[(2 + member) * kParts + i]));
    }
    const bool sound = own < kDeltaChunk - maximum<16>(spoilt);
    const float decay = sound ? gates.at[0] : 0, beta = sound ? gates.at[1] : 0;

    DeltaTerms* terms = task_.chunks.terms + int64_t{run_.first_line + first_} * layer_.value_heads + head;
    float inverse[kDeltaChunk], ratio = 0, total = 1;
    TERRACE_UNROLL
    for (int i = 0; i < kDeltaChunk; ++i) {
      const float row_decay = from_lane(decay, (lane() & 16) + i);
      ratio = i == own ? 1 : ratio * row_decay;
      total *= i <= own ? row_decay : 1;
      float rest = i == own ? 1 : 0;
      TERRACE_UNROLL
      for (int j = 0; j < kDeltaChunk; ++j) {
        if (j < i) rest = fused(-products_[(kDeltaChunk + i) * kDeltaChunk + j], inverse[j], rest);
      }
      inverse[i] = from_lane(beta, (lane() & 16) + i) * rest;
      const uint32_t pair = to_clamped_pair(ratio * inverse[i], ratio * products_[i * kDeltaChunk + own]);
      terms[i * layer_.value_heads].changes[own] = static_cast<uint16_t>(pair);
      terms[i * layer_.value_heads].reads[own] = static_cast<uint16_t>(pair >> 16);
    }
    const float nan = float_from_bits(0x7fc00000);
    terms[own * layer_.value_heads].gates = {sound ? total : nan, ratio, sound ? decay : nan, beta};
  }

  const DeltaPrepare& task_;
  const DeltaLayer& layer_;
  ChunkedRun run_;
  int first_, group_;
  uint16_t* lines_;  ///< q, then k
  float* products_;  ///< q·k, then k·k
  int* spoilt_;      ///< by job: how many of the chunk's tokens come from its first NaN on
};

TERRACE_DEVICE void run(const DeltaPrepare& task, std::byte* shared) { ChunkPreparer(task, shared).run(); }

/// A team holds 16 values of the state, by all keys, as the sums of eight tiles.
class ChunkScanner {
  using Line = DeltaScan::Line;
  static constexpr int kKeyTiles = kDeltaSize / 16, kStageLines = DeltaScan::kStageLines;

 public:
  TERRACE_DEVICE ChunkScanner(const DeltaScan& task, std::byte* shared)
      : task_(task),
        layer_(task.layer),
        run_(layer_.step, block_z()),
        lines_(carve<Line>(shared, 2 * kStageLines)),
        scratch_(carve<TileScratch>(shared, teams()) + team()) {}

  TERRACE_DEVICE void run() {
    await_inputs();
    fetch(0);
    float* home = layer_.state + (int64_t{slot_head()} * kDeltaSize + first_value() + 16 * team()) * kDeltaSize;
    for_each_element([&](float& element, int at) { element = run_.start.position == 0 ? 0 : home[at]; });
    TERRACE_KEEP_LOOP
    for (int first = 0; first < run_.end; first += kDeltaChunk) {
      if (first % kStageLines == 0) {
        finish_copies();
        block_sync();
        fetch(first + kStageLines);
      }
      advance(first);
    }
    for_each_element([&](float& element, int at) { home[at] = element; });
    keep_tail();
  }

 private:
  TERRACE_DEVICE int slot_head() const { return run_.start.slot * layer_.value_heads + block_y(); }
  static TERRACE_DEVICE int first_value() { return block_x() * DeltaScan::kValues; }
  TERRACE_DEVICE Line* chunk_lines(int first) const { return lines_ + first % (2 * kStageLines); }

  template <class Visit>
  TERRACE_DEVICE void for_each_element(Visit visit) {
    TERRACE_UNROLL
    for (int i = 0; i < kKeyTiles * TileSums::kCount; ++i) {
      visit(state_[i / 8].at[i % 8], TileSums::row(i % 8) * kDeltaSize + i / 8 * 16 + TileSums::column(i % 8));
    }
  }

  /// Eight threads copy a line.
  TERRACE_DEVICE void fetch(int from) const {
    const int part = thread() % 8 * 8, keys_at = layer_.key_heads * kDeltaSize;
    const int query_at = layer_.key_head(block_y()) * kDeltaSize;
    TERRACE_UNROLL
    for (int skipped = 0; skipped < kStageLines; skipped += kDeltaChunk) {
      const int first = from + skipped;
      if (first >= run_.end) continue;
      const int64_t index = run_.first_line + first + thread() / 8;
      const uint16_t* inputs = task_.chunks.inputs + index * layer_.history.width + part;
      Line& line = chunk_lines(first)[thread() / 8];
      TERRACE_UNROLL
      for (int at = 0; at < kDeltaSize; at += 64) {
        start_copy(line.query + part + at, inputs + query_at + at);
        start_copy(line.key + part + at, inputs + keys_at + query_at + at);
      }
      start_copy(line.value + part, inputs + 2 * keys_at + block_y() * kDeltaSize + first_value());
      if (2 * part < static_cast<int>(sizeof(DeltaTerms))) {
        const DeltaTerms* terms = task_.chunks.terms + index * layer_.value_heads + block_y();
        start_copy(reinterpret_cast<uint16_t*>(&line.terms) + part, reinterpret_cast<const uint16_t*>(terms) + part);
      }
    }
  }

  TERRACE_DEVICE void advance(int first) {
    const Line* lines = chunk_lines(first);
    const auto keys = [&](int k) { return [=](int line, int half) { return lines[line].key + 16 * k + 8 * half; }; };
    TileSums errors{}, results{}, changes{};
    TERRACE_UNROLL
    for (int k = 0; k < kKeyTiles; ++k) {
      const TileA state = to_tile_a(state_[k], scratch_);
      multiply_now(errors, state, load_tile_b(keys(k)));
      multiply_now(results, state,
                   load_tile_b([&](int line, int half) { return lines[line].query + 16 * k + 8 * half; }));
    }
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) {
      const Line& line = lines[TileSums::column(i)];
      const float total = line.terms.gates.total;
      errors.at[i] =
          fused(total == total ? -total : 0, errors.at[i], from_f16(line.value[16 * team() + TileSums::row(i)]));
      results.at[i] *= total;
    }
    multiply_now(changes, to_tile_a(errors, scratch_),
                 load_tile_b([&](int line, int half) { return lines[line].terms.changes + 8 * half; }));
    multiply_now(results, to_tile_a(changes, scratch_),
                 load_tile_b([&](int line, int half) { return lines[line].terms.reads + 8 * half; }));

    // An unfinished chunk leaves the state as it is. A branch would keep this work from overlapping the rest.
    const bool whole = first + kDeltaChunk <= run_.end;
    const float total = whole ? lines[kDeltaChunk - 1].terms.gates.total : 1;
    TERRACE_UNROLL
    for (int i = 0; i < TileSums::kCount; ++i) changes.at[i] *= whole ? lines[TileSums::column(i)].terms.gates.rest : 0;
    const TileA faded = to_tile_a(changes, scratch_);
    TERRACE_UNROLL
    for (int k = 0; k < kKeyTiles; ++k) {
      TERRACE_UNROLL
      for (float& element : state_[k].at) element *= total;
      multiply_now(state_[k], faded, load_tile_b_across(keys(k)));
    }

    spread(results, *scratch_, true);
    if (const int index = first + lane() / 2, part = lane() % 2 * 8; run_.has(index)) {
      const int column = block_y() * kDeltaSize + first_value() + 16 * team() + part;
      store(task_.out.halves + int64_t{run_.row(index)} * task_.out.width + column,
            load<Words4>(&scratch_->at[lane() / 2][part]));
    }
  }

  TERRACE_DEVICE void keep_tail() const {
    DeltaTail& tail = layer_.tails[slot_head()];
    if (thread() == 0 && block_x() == 0) tail.count = run_.end % kDeltaChunk;
    if (thread() / 8 == kDeltaChunk - 1) return;
    const Line& line = chunk_lines((run_.end - 1) / kDeltaChunk * kDeltaChunk)[thread() / 8];
    DeltaTail::Token& token = tail.tokens[thread() / 8];
    const int part = thread() % 8 * 8;
    store(token.key + first_value() + part, load<Words4>(line.key + first_value() + part));
    store(token.value + first_value() + part, load<Words4>(line.value + part));
    if (part != 0 || block_x() != 0) return;
    token.decay = line.terms.gates.decay;
    token.beta = line.terms.gates.beta;
  }

  const DeltaScan& task_;
  const DeltaLayer& layer_;
  ChunkedRun run_;
  Line* lines_;
  TileScratch* scratch_;
  TileSums state_[kKeyTiles];
};

TERRACE_DEVICE void run(const DeltaScan& task, std::byte* shared) { ChunkScanner(task, shared).run(); }

TERRACE_DEVICE void run(const DeltaFinish& task, std::byte* /*shared*/) {
  constexpr int kEach = DeltaFinish::kHeadsEach;
  await_inputs();
  const DeltaLayer& layer = task.layer;
  const int row = block_x(), first = (block_y() * teams() + team()) * kEach;
  Words2 results[kEach];
  Quad gates[kEach];
  TERRACE_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const int column = least(first + i, layer.value_heads - 1) * kDeltaSize + 4 * lane();
    results[i] = load<Words2>(task.heads.halves + int64_t{row} * task.heads.width + column);
    gates[i] = load<Quad>(layer.gate.row(row) + column);
  }
  const Quad norm = load<Quad>(layer.norm + 4 * lane());
  TERRACE_UNROLL
  for (int i = 0; i < kEach; ++i) {
    if (first + i >= layer.value_heads) continue;
    finish_delta_head(layer, row, first + i, from_halves(results[i].at[0], results[i].at[1]), gates[i], norm,
                      {.halves = task.heads.halves, .width = task.heads.width});
  }
}

}  // namespace terrace::gpu::kernels
