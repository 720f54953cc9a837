#pragma once

// Scoring the blocks that a row may see.

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/kernels/quads.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE int complete_blocks(const IndexerLayer& indexer, int position) {
  return (position + 1) / indexer.keys.block_tokens;
}

TERRACE_DEVICE void run(const ScoreRow& task, std::byte* shared) {
  constexpr int kParts = 4, kAhead = 4;
  const IndexerLayer& indexer = task.indexer;
  const int row = block_y(), size = indexer.keys.size, part = lane() / 8;
  const RowPlace place = task.step.rows[row];
  const int blocks = complete_blocks(indexer, place.position);
  if (blocks <= indexer.blocks || block_x() * task.kKeys >= blocks) return await_inputs();
  const auto key_of = [&](int block) {
    return indexer.keys.first_octet(task.step.pages + place.pages, least(block, blocks - 1));
  };
  const int own = block_x() * task.kKeys + 8 * team();
  const uint16_t* const own_key = key_of(own + lane() % 8);
  if (const int page_blocks = indexer.keys.page_blocks(); own % page_blocks == 0 && own < blocks) {
    prefetch(reinterpret_cast<const std::byte*>(key_of(own)), 2 * size * page_blocks);
  }
  auto* queries = reinterpret_cast<float*>(shared);

  rehearse(task.rehearses, [&](bool live) {
    if (live) await_inputs();
    int first = own;
    const uint16_t* key = own_key;
    if (const int at = 4 * thread(); at < kIndexerHeads * size) {
      start_copy(queries + at, indexer.queries + row * kIndexerHeads * size + at, at < indexer.heads * size);
    }
    TERRACE_KEEP_LOOP
    for (bool staged = false; !staged || (live && first < blocks);) {
      float products[kIndexerHeads] = {};
      TERRACE_KEEP_LOOP
      for (int done = 0; done < size / 8; done += kParts * kAhead) {
        Words4 halves[kAhead];
        TERRACE_UNROLL
        for (int i = 0; i < kAhead; ++i) {
          halves[i] =
              live ? load<Words4>(key + least(done + i * kParts + part, size / 8 - 1) * indexer.keys.octet_pitch())
                   : Words4{};
        }
        if (!staged) {
          finish_copies();
          block_sync();
          staged = true;
        }
        TERRACE_UNROLL
        for (int i = 0; i < 2 * kAhead; ++i) {
          const int column = 8 * (done + i / 2 * kParts + part) + i % 2 * 4;
          if (column >= size) continue;
          const Quad values = from_halves(halves[i / 2].at[i % 2 * 2], halves[i / 2].at[i % 2 * 2 + 1]);
          TERRACE_UNROLL
          for (int h = 0; h < kIndexerHeads; ++h)
            products[h] = dot(load<Quad>(queries + h * size + column), values, products[h]);
        }
      }
      float score = 0;
      TERRACE_UNROLL
      for (float product : products) {
        product += exchange(product, 8);
        score += greatest(product + exchange(product, 16), 0.0F);
      }
      if (live && lane() < 8 && first + lane() < blocks) task.scores.row(row)[first + lane()] = score;
      first += blocks_x() * task.kKeys;
      if (first < blocks) key = key_of(first + lane() % 8);
    }
    block_sync();
  });
}

}  // namespace terrace::gpu::kernels
