#pragma once

// Choosing the blocks that a row sees.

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

/// The score of the last block to be taken, and how many blocks with that score are taken.
struct Cutoff {
  uint32_t key;
  int ties;
};

/// Scores are never negative, so their bits sort as they do, with NaN on top. Finds the cutoff eleven bits at a time.
TERRACE_DEVICE Cutoff find_cutoff(const uint32_t* keys, int count, int wanted, int* bins, int* spare) {
  constexpr int kBins = SelectBlocks::kBins, kEach = kBins / (32 * SelectBlocks::kMaxTeams), kAhead = 8;
  uint32_t prefix = 0;
  TERRACE_KEEP_LOOP
  for (int shift = 22; shift >= 0; shift -= 11) {
    for (int i = 0; i < kEach; ++i) bins[kEach * thread() + i] = 0;
    block_sync();
    TERRACE_KEEP_LOOP
    for (int first = thread(); first < count; first += kAhead * threads()) {
      uint32_t digits[kAhead];
      TERRACE_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int index = first + i * threads();
        digits[i] = index < count ? (keys[index] ^ prefix) >> shift : kBins;
      }
      TERRACE_UNROLL
      for (const uint32_t digit : digits) {
        if (digit < kBins) count_up(bins + (kBins - 1 - digit));
      }
    }
    block_sync();
    int own = 0;
    for (int i = 0; i < kEach; ++i) own += bins[kEach * thread() + i];
    int above = block_prefix(own, spare);
    for (int bin = kEach * thread(); bin < kEach * (thread() + 1); above += bins[bin++]) {
      if (above < wanted && wanted <= above + bins[bin]) {
        spare[32] = kBins - 1 - bin;
        spare[33] = wanted - above;
        spare[34] = bins[bin];
      }
    }
    block_sync();
    prefix |= static_cast<uint32_t>(spare[32]) << shift;
    wanted = spare[33];
    // If the whole bin is taken, its least key serves as well as the true cutoff.
    if (wanted == spare[34]) break;
  }
  return {prefix, wanted};
}

TERRACE_DEVICE void run(const SelectBlocks& task, std::byte* shared) {
  const IndexerLayer& indexer = task.indexer;
  const int row = task.first_row + block_x(), count = complete_blocks(indexer, task.step.rows[row].position);
  await_inputs();
  if (count <= indexer.blocks) return;
  const auto* keys = reinterpret_cast<const uint32_t*>(task.scores.row(block_x()));
  int *bins = carve<int>(shared, SelectBlocks::kBins), *spare = carve<int>(shared, 64);
  const Cutoff cutoff = find_cutoff(keys, count, indexer.blocks, bins, spare);

  // Each thread takes consecutive blocks, four to a load, so that the result is in order.
  const int each = round_up(ceil_div(count, threads()), 4), first = thread() * each, end = least(first + each, count);
  const auto for_each_key = [&](auto visit) {
    TERRACE_KEEP_LOOP
    for (int start = first; start < end; start += 4) {
      const Words4 four = load<Words4>(keys + start);
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (start + i < end) visit(start + i, four.at[i]);
      }
    }
  };
  int above = 0, ties = 0;
  for_each_key([&](int /*block*/, uint32_t key) {
    above += key > cutoff.key ? 1 : 0;
    ties += key == cutoff.key ? 1 : 0;
  });
  above = block_prefix(above, spare);
  ties = block_prefix(ties, spare);
  int32_t* to = indexer.selected + int64_t{row} * indexer.blocks + above + least(ties, cutoff.ties);
  for_each_key([&](int block, uint32_t key) {
    if (key > cutoff.key || (key == cutoff.key && ties++ < cutoff.ties)) *to++ = block;
  });
}

}  // namespace terrace::gpu::kernels
