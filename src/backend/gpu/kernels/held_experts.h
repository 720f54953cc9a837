#pragma once

// A decode step's quantised experts from held weights, in the arithmetic of ops/exact.h. Shared memory is near enough
// to unpack a group at a time, which takes few registers.

#include "backend/gpu/kernels/experts.h"
#include "backend/gpu/kernels/held_arguments.h"
#include "backend/gpu/kernels/signed_types.h"
#include "backend/gpu/lanes/link.h"

namespace terrace::gpu::kernels {

/// The block starts to copy two matrices' codebooks, or the one that they share. Returns the place of one of them.
TERRACE_DEVICE const uint32_t* start_codebooks(const Matrix& first, const Matrix& second, bool wants_second,
                                               std::byte* to) {
  const int first_words = first.codebook_bytes / 4, second_at = first.codebook == second.codebook ? 0 : first_words;
  auto* const words = reinterpret_cast<uint32_t*>(to);
  TERRACE_KEEP_LOOP
  for (int at = 4 * thread(); at < greatest(first_words, second_at + second.codebook_bytes / 4); at += 4 * threads()) {
    start_copy(words + at, at < first_words ? first.codebook + at : second.codebook + (at - second_at));
  }
  return words + (wants_second ? second_at : 0);
}

/// `workers` threads, of which this is number `worker`, start to copy a row.
TERRACE_DEVICE void start_inputs(const Input& x, int row, std::byte* to, int worker, int workers) {
  const int bytes = ceil_div(x.width, +kSpanValues) * static_cast<int>(sizeof(RoundedSpan));
  const std::byte* from = reinterpret_cast<const std::byte*>(x.spans) + row * bytes;
  TERRACE_KEEP_LOOP
  for (int at = 16 * worker; at < bytes; at += 16 * workers) start_copy(to + at, from + at);
}

/// The sum of a span, from which the row has `groups` groups left. It is number `span` of those at `weights`, where
/// this lane's first word lies.
template <class Type>
TERRACE_DEVICE float dot_held(const std::byte* weights, const uint32_t* codebook, int span, int groups,
                              const RoundedSpan& x) {
  constexpr int kGroups = Type::kValues / blocks::kGroupValues, kBytes = TileLayout<Type>::kBytes;
  constexpr bool kLarge = kGroups > exact::kSpanGroups;
  const std::byte* block = weights + (kLarge ? span / 2 : span * (exact::kSpanGroups / kGroups)) * kBytes;
  float total = 0;
  const auto add_group = [&](int j, int index, int g) {
    const blocks::Group group = Type::unpack(TiledBlock<Type, Reads::held>{block + index * kBytes, codebook}, g);
    total = fused(dot_group<Type>(group, x, j), x.steps[j], total);
  };
  // With the half of a large block known at compile time, every offset and shift is a constant.
  if (kLarge && (span & 1) != 0) {
    TERRACE_UNROLL
    for (int j = 0; j < exact::kSpanGroups; ++j) add_group(j, 0, (exact::kSpanGroups + j) % kGroups);
    return total;
  }
  TERRACE_UNROLL
  for (int j = 0; j < exact::kSpanGroups; ++j) {
    if (j > 0 && j % kGroups == 0 && j >= groups) break;
    add_group(j, j / kGroups, j % kGroups);
  }
  return total;
}

/// A team's spans of one tile, from `first` up to `end`, which pass through its room. `first` starts a block.
class HeldSpans {
 public:
  TERRACE_DEVICE HeldSpans(const Matrix& matrix, int first, int end, int at_once, std::byte* room, std::byte* shared)
      : copier_(shared + team() * BulkCopier::kSharedBytes),
        matrix_(matrix),
        first_(first),
        end_(least(end, matrix.spans)),
        at_once_(at_once),
        room_(room) {}

  TERRACE_DEVICE void send_for(const std::byte* tile) {
    if (first_ >= end_) return;
    tile_ = tile;
    start(first_);
    const int rest = offset(first_ + at_once_);
    prefetch(tile + rest, offset(end_) - rest);
  }

  /// Calls `arrived()` when the first weights are there, and then `add(span, sum)` for each span in order. A rehearsal
  /// takes whatever lies in the room.
  template <class Arrived, class Add>
  TERRACE_DEVICE void multiply(bool live, const uint32_t* codebook, const std::byte* inputs, Arrived arrived, Add add) {
    if (live && tile_ == nullptr) return;
    if (live) {
      copier_.finish();
      arrived();
    }
    // What follows from these must not be worked out ahead for every type, and kept in registers.
    const int own = anew(4 * lane()), first = anew(first_), groups = anew(matrix_.inputs / blocks::kGroupValues);
    const int end = live ? end_ : least(end_, first + least(at_once_, 2));
    blocks::visit(static_cast<TensorType>(anew(static_cast<int>(matrix_.type))), [&]<class Type>(Type) {
      TERRACE_KEEP_LOOP
      for (int span = first, held = 0; span < end; ++span, ++held) {
        if (held == at_once_) {
          start(span);
          copier_.finish();
          held = 0;
        }
        add(span, dot_held<Signed<Type>>(room_ + own, codebook, held, groups - span * exact::kSpanGroups,
                                         reinterpret_cast<const RoundedSpan*>(inputs)[span]));
      }
    });
  }

 private:
  TERRACE_DEVICE int offset(int span) const {
    return least(least(span, end_) * matrix_.span_bytes, matrix_.tile_bytes);
  }

  TERRACE_DEVICE void start(int first) {
    copier_.start(room_, tile_ + offset(first), offset(first + at_once_) - offset(first));
  }

  BulkCopier copier_;
  const Matrix& matrix_;
  int first_, end_, at_once_;
  std::byte* room_;
  const std::byte* tile_ = nullptr;
};

TERRACE_DEVICE void run(const HeldExpertsUp& held, std::byte* shared) {
  const DecodeExperts& experts = held.task.experts;
  const ExpertBank& bank = experts.bank;
  const int choice = block_x(), row = block_y(), tile = block_z();
  const bool routed = choice < bank.used, second = team() >= held.members;
  const Matrix &gate = routed ? bank.gate : experts.shared[0], &up = routed ? bank.up : experts.shared[1];
  if (tile >= gate.tile_count()) return await_inputs();

  const Matrix& matrix = second ? up : gate;
  const uint32_t* codebook = start_codebooks(gate, up, second, shared + kCopierBytes);
  const int first = (team() - (second ? held.members : 0)) * held.depth;
  const Holding& holding = routed ? held.rooms.routed : held.rooms.shared;
  HeldSpans spans(matrix, first, first + held.depth, holding.spans, shared + held.weights_at() + team() * holding.bytes,
                  shared);
  if (!routed) spans.send_for(matrix.tiles + matrix.tile_offset(tile));

  rehearse(tile < held.rehearsing_tiles, [&](bool live) {
    const std::byte* down = experts.shared[2].tiles;
    if (live) {
      await_inputs();
      release_next();
      start_inputs(held.task.x, row, shared + held.inputs_at(), thread(), threads());
      if (routed) {
        const std::byte* slot = experts.choices[row * (bank.used + 1) + choice].slot;
        if (slot == nullptr) return finish_copies();
        spans.send_for(slot + (second ? bank.up_offset() : 0) + matrix.tile_offset(tile));
        down = slot + bank.down_offset();
      }
      finish_copies();
    }
    block_sync();

    // Each span of gate has a tile of sums, and then each of up.
    constexpr int kSumBytes = 4 * kTileRows;
    std::byte* const sums = shared + held.sums_at() + 4 * lane();
    spans.multiply(
        live, codebook, shared + held.inputs_at(),
        [&] {
          if (team() == 0) prefetch_down(held.task, routed, down, tile);
        },
        [&](int span, float sum) { store(sums + (span + (second ? gate.spans : 0)) * kSumBytes, sum); });
    block_sync();
    if (team() > 0) return;
    store_hidden(experts, row, choice, tile,
                 exact::swiglu(add_tiles(sums, gate.spans), add_tiles(sums + gate.spans * kSumBytes, gate.spans)),
                 live);
  });
}

template <int kMembers>
TERRACE_DEVICE void run(const HeldExpertsDown<kMembers>& held, std::byte* shared) {
  const DecodeExperts& experts = held.task.experts;
  const ExpertBank& bank = experts.bank;
  const int row = block_x(), tile = block_y(), column = tile * kTileRows + lane();
  const int choice = team() / kMembers, member = team() % kMembers, pair = row * bank.used + choice;
  const bool routed = choice < bank.used;
  const Matrix& matrix = routed ? bank.down : experts.shared[2];
  const auto chosen = __builtin_bit_cast(Choice, load_fresh(experts.choices + pair + row));
  const bool here = chosen.slot != nullptr;
  const int at_once = (routed ? held.rooms.routed : held.rooms.shared).spans;
  std::byte* const room =
      shared + held.weights_at() + choice * held.rooms.routed.bytes + member * at_once * matrix.span_bytes;
  HeldSpans spans(matrix, member * held.depth, (member + 1) * held.depth, at_once, room, shared);
  const uint32_t* codebook = start_codebooks(bank.down, experts.shared[2], !routed, shared + kCopierBytes);
  std::byte* const inputs = shared + held.inputs_at() + choice * held.spans * static_cast<int>(sizeof(RoundedSpan));
  if (here) spans.send_for(chosen.slot + (routed ? bank.down_offset() : 0) + matrix.tile_offset(tile));

  rehearse(tile < held.rehearsing_tiles, [&](bool live) {
    float result = 0;
    if (live) {
      await_inputs();
      start_inputs(routed ? experts.hidden : experts.shared_hidden, routed ? pair : row, inputs, 32 * member + lane(),
                   32 * kMembers);
      if (!here) result = experts.computed[pair * held.task.out.pitch + column];
      finish_copies();
    }
    block_sync();

    float* const later =
        reinterpret_cast<float*>(shared + held.sums_at()) + choice * (held.spans - held.depth) * kTileRows + lane();
    spans.multiply(
        live, codebook, inputs, [] {},
        [&](int span, float sum) {
          result += sum;
          if (member > 0) later[(span - held.depth) * kTileRows] = sum;
        });
    if (kMembers > 1) block_sync();
    auto* results = reinterpret_cast<Words2*>(shared + held.results_at()) + lane();
    if (member == 0) {
      TERRACE_KEEP_LOOP
      for (int span = held.depth; kMembers > 1 && here && span < matrix.spans; ++span)
        result += later[(span - held.depth) * kTileRows];
      results[choice * kTileRows] = {{bits_of(chosen.share), bits_of(result)}};
    }
    mix_choices(held.task, results, row, column, live);
  });
}

}  // namespace terrace::gpu::kernels
