#pragma once

#include "backend/gpu/kernels/decode_core.h"
#include "backend/gpu/kernels/routing.h"

namespace terrace::gpu::kernels {

/// The next kernel cannot know its weights early, so each block of this one sends for a part of them.
TERRACE_DEVICE void prefetch_down(const ExpertsUp& task, bool routed, const std::byte* down, int tile) {
  const int part = routed ? task.down_part : task.shared_down_part;
  const int bytes = static_cast<int>((routed ? task.experts.bank.down : task.experts.shared[2]).bytes());
  prefetch(down + tile * part, least(part, bytes - tile * part));
}

TERRACE_DEVICE void store_hidden(const DecodeExperts& experts, int row, int choice, int tile, float value,
                                 bool wanted = true) {
  const bool routed = choice < experts.bank.used;
  store_input_tile(routed ? experts.hidden : experts.shared_hidden, routed ? row * experts.bank.used + choice : row,
                   tile, value, wanted);
}

/// Ends `ExpertsDown`. `results` has this lane's share and result for each choice, a tile apart.
TERRACE_DEVICE void mix_choices(const ExpertsDown& task, const Words2* results, int row, int column,
                                bool wanted = true) {
  block_sync();
  if (team() > 0) return;
  float total = 0;
  for (int i = 0; i <= task.experts.bank.used; ++i) {
    total = fused(float_from_bits(results[i * kTileRows].at[0]), float_from_bits(results[i * kTileRows].at[1]), total);
  }
  if (wanted) task.out.row(row)[column] = total;
}

TERRACE_DEVICE void run(const ExpertsUp& task, std::byte* shared) {
  const Crew& crew = task.crew;
  const DecodeExperts& experts = task.experts;
  const ExpertBank& bank = experts.bank;
  const int choice = block_x(), row = block_y(), tile = block_z();
  const bool routed = choice < bank.used;
  const Matrix& gate = routed ? bank.gate : experts.shared[0];
  if (tile >= gate.tile_count()) return await_inputs();

  const DecodeBlock block(crew, gate, shared);
  const Matrix& matrix = block.strand() == 0 ? gate : routed ? bank.up : experts.shared[1];
  const std::byte *tiles = matrix.tiles, *down = experts.shared[2].tiles;
  if (routed) {
    await_inputs();
    const std::byte* slot = experts.choices[row * (bank.used + 1) + choice].slot;
    if (slot == nullptr) return;
    tiles = slot + block.strand() * bank.up_offset();
    down = slot + bank.down_offset();
  }
  block.multiply(
      whole_tile(matrix, tiles, tile), 1,
      [&] {
        if (team() == crew.teams() - 1) prefetch_down(task, routed, down, tile);
        await_inputs();
      },
      [&](const Share& share) { return stage_stored(matrix, task.x, share, [&](int /*index*/) { return row; }); });
  block_sync();
  if (team() == 0) store_hidden(experts, row, choice, tile, exact::swiglu(block.total(0, 0), block.total(1, 0)));
}

TERRACE_DEVICE void run(const ExpertsDown& task, std::byte* shared) {
  const Crew& crew = task.crew;
  const DecodeExperts& experts = task.experts;
  const ExpertBank& bank = experts.bank;
  const int row = block_x(), tile = block_y(), column = tile * kTileRows + lane();
  const DecodeBlock block(crew, bank.down, shared);
  const int choice = block.strand(), pair = row * bank.used + choice;
  const bool routed = choice < bank.used;
  const Matrix& matrix = routed ? bank.down : experts.shared[2];
  const Input& hidden = routed ? experts.hidden : experts.shared_hidden;
  await_inputs();
  const Choice chosen = experts.choices[pair + row];
  // An expert without a slot has no spans, and the shared expert lends it an address that can be read.
  const bool here = chosen.slot != nullptr;
  const Strand strand = here ? whole_tile(matrix, chosen.slot + (routed ? bank.down_offset() : 0), tile)
                             : Strand{experts.shared[2], experts.shared[2].tiles, 0, 0};
  block.multiply(
      strand, 1, [] {},
      [&](const Share& share) {
        return stage_stored(matrix, hidden, share, [&](int /*index*/) { return routed ? pair : row; });
      });

  auto* results = reinterpret_cast<Words2*>(shared + crew.shared_bytes()) + lane();
  if (team() == choice * crew.members) {
    const float result = here ? block.total(choice, 0) : experts.computed[pair * task.out.pitch + column];
#ifdef TERRACE_WAVE64
    // Kept since the start, the share would be one register too many.
    const float share = experts.choices[opaque(static_cast<uint32_t>(pair + row))].share;
#else
    const float share = chosen.share;
#endif
    results[choice * kTileRows] = {{bits_of(share), bits_of(result)}};
  }
  mix_choices(task, results, row, column);
}

}  // namespace terrace::gpu::kernels
