#pragma once

// A prompt's indexer scores and flash attention, on any chip's tiles.

#include "backend/gpu/kernels/prompt_queries.h"

namespace terrace::gpu::kernels {

/// Operands lie in shared memory as the keys do in their cache: by eight values at a time, and then by line.
TERRACE_DEVICE void run(const ScoreTiles& task, std::byte* shared) {
  constexpr int kRows = ScoreTiles::kRows, kQueries = kRows * kIndexerHeads, kKeys = ScoreTiles::kTeamKeys;
  const IndexerLayer& indexer = task.indexer;
  const int first = block_y() * kRows, rows = least(kRows, task.rows - first), size = indexer.keys.size;
  const RowPlace last = task.step.rows[task.first_row + first + rows - 1];
  const int blocks = complete_blocks(indexer, last.position), octets = task.octets();
  await_inputs();
  if (blocks <= indexer.blocks || block_x() * teams() * kKeys >= blocks) return;

  auto* queries = carve<Words4>(shared, octets * kQueries);
  auto* keys = carve<Words4>(shared, teams() * octets * kKeys) + team() * octets * kKeys;
  for (int i = thread(); i < octets * kQueries; i += threads()) {
    const int row = i % kRows, head = i % kQueries / kRows, column = i / kQueries * 8;
    Words2 low{}, high{};
    if (row < rows && head < indexer.heads && column < size) {
      const float* query =
          indexer.queries + (int64_t{task.first_row + first + row} * kIndexerHeads + head) * size + column;
      low = to_halves(load<Quad>(query));
      high = to_halves(load<Quad>(query + 4));
    }
    queries[i] = {{low.at[0], low.at[1], high.at[0], high.at[1]}};
  }
  block_sync();

  for (int start = (block_x() * teams() + team()) * kKeys; start < blocks; start += blocks_x() * teams() * kKeys) {
    const uint16_t* key = indexer.keys.first_octet(task.step.pages + last.pages, least(start + lane(), blocks - 1));
    team_sync();
    for (int octet = 0; octet < octets; ++octet) {
      start_copy(keys + octet * kKeys + lane(), key + least(octet, size / 8 - 1) * indexer.keys.octet_pitch(),
                 8 * octet < size);
    }
    finish_copies();
    team_sync();
    TileSums products[kIndexerHeads][2] = {};
    TERRACE_KEEP_LOOP
    for (int octet = 0; octet < octets; octet += 2) {
      TileB columns[2];
      TERRACE_UNROLL
      for (int n = 0; n < 2; ++n) {
        columns[n] = load_tile_b([&](int line, int half) { return keys + (octet + half) * kKeys + 16 * n + line; });
      }
      TERRACE_UNROLL
      for (int h = 0; h < kIndexerHeads; ++h) {
        const TileA head =
            load_tile_a([&](int line, int half) { return queries + (octet + half) * kQueries + h * kRows + line; });
        multiply_add(products[h][0], head, columns[0]);
        multiply_add(products[h][1], head, columns[1]);
      }
    }
    TERRACE_UNROLL
    for (int i = 0; i < 2 * TileSums::kCount; i += HeldRows::kRun) {
      struct alignas(4 * HeldRows::kRun) {
        float at[HeldRows::kRun] = {};
      } scores;
      TERRACE_UNROLL
      for (int j = 0; j < HeldRows::kRun * kIndexerHeads; ++j) {
        scores.at[j / kIndexerHeads] +=
            greatest(products[j % kIndexerHeads][i / 8].at[i % 8 + j / kIndexerHeads], 0.0F);
      }
      const int row = TileSums::row(i % 8), block = start + i / 8 * 16 + TileSums::column(i % 8);
      if (row < rows && block < blocks) store(task.scores.row(first + row) + block, scores);
    }
  }
}

TERRACE_DEVICE void run(const MarkKeys& task, std::byte* shared) {
  const IndexerLayer& indexer = task.indexer;
  const int row = block_x(), position = task.step.rows[row].position, tokens = indexer.keys.block_tokens;
  await_inputs();
  if (position < task.marks.first_position || position >= task.end) return;
  const int blocks = complete_blocks(indexer, position);
  auto* chosen = reinterpret_cast<uint8_t*>(shared);
  for (int block = thread(); block <= blocks; block += threads()) chosen[block] = block == blocks ? 1 : 0;
  block_sync();
  for (int i = thread(); i < indexer.blocks; i += threads())
    chosen[indexer.selected[int64_t{row} * indexer.blocks + i]] = 1;
  block_sync();
  const int each = least(tokens, 32), shift = lowest_bit(tokens);
  for (int first = 32 * thread(); first <= position; first += 32 * threads()) {
    uint32_t word = 0;
    for (int i = 0; i < 32 && first + i <= position; i += each)
      word |= chosen[(first + i) >> shift] * (~0U >> (32 - each)) << i;
    task.marks.row(row)[first / 32] = word & keys_up_to(position, first);
  }
}

/// Values arrive while keys are multiplied, and the next keys while values are.
template <int kSize, bool kCoded>
TERRACE_DEVICE void flash(const FlashWork& work, std::byte* shared) {
  using Softmax = TeamSoftmax<1>;
  const KvCache& cache = work.layer.cache;
  const QueryBlock block(work, 16 * teams());
  await_inputs();
  if (block.count() <= 0) return;
  const int size = cache.head_size, pitch = size + 8, all_keys = block.keys(), first_value = block_y() * kSize;
  auto* queries = carve<uint16_t>(shared, 16 * teams() * pitch);
  auto *keys = carve<uint16_t>(shared, Softmax::kKeys * pitch),
       *values = carve<uint16_t>(shared, Softmax::kKeys * pitch);
  TileScratch* scratch = carve<TileScratch>(shared, teams()) + team();
  const auto fetch = [&](uint16_t* to, int lines, auto line_at) {
    TERRACE_KEEP_LOOP
    for (int line = thread() / 8; line < lines; line += threads() / 8) {
      const uint16_t* from = line_at(line);
      TERRACE_UNROLL
      for (int part = 0; part < kMaxHeadSize; part += 64) {
        if (const int at = part + lane() % 8 * 8; at < size) start_copy(to + line * pitch + at, from + at);
      }
    }
  };
  const auto fetch_cached = [&](uint16_t* to, const uint16_t* cached, int first) {
    if constexpr (kCoded) {
      TERRACE_KEEP_LOOP
      for (int line = thread() / 8; line < Softmax::kKeys; line += threads() / 8) {
        start_coded_line(cached + block.coded_offset(least(first + line, all_keys - 1)), size,
                         octets_of(to + line * pitch));
      }
    } else {
      fetch(to, Softmax::kKeys, [&](int line) { return cached + block.offset(least(first + line, all_keys - 1)); });
    }
  };
  const auto finish_cached = [&]([[maybe_unused]] uint16_t* lines) {
    finish_copies();
    if constexpr (kCoded) {
      TERRACE_KEEP_LOOP
      for (int line = thread() / 8; line < Softmax::kKeys; line += threads() / 8) {
        widen_coded_line(size, octets_of(lines + line * pitch));
      }
    }
    block_sync();
  };
  fetch(queries, 16 * teams(), [&](int line) { return block.query(line); });
  fetch_cached(keys, cache.keys, 0);

  const int own_keys = 16 * team() < block.count() ? block.position(16 * team() + 15) + 1 : 0;
  Softmax softmax(work, block);
  TileSums sums[kSize / 16] = {};
  TERRACE_KEEP_LOOP
  for (int first = 0; first < all_keys; first += Softmax::kKeys) {
    finish_cached(keys);
    fetch_cached(values, cache.values, first);
    TileSums scores[Softmax::kTiles] = {};
    if (first < own_keys) {
      const Softmax::Seen seen = softmax.seen(first);
      for (int k = 0; k < size; k += 16) {
        const TileA own =
            load_tile_a([&](int line, int half) { return queries + (16 * team() + line) * pitch + k + 8 * half; });
        TERRACE_UNROLL
        for (int n = 0; n < Softmax::kTiles; ++n) {
          multiply_now(scores[n], own,
                       load_tile_b([&](int line, int half) { return keys + (16 * n + line) * pitch + k + 8 * half; }));
        }
      }
      softmax.weigh(
          seen, [&](int i) -> float& { return scores[i / 8].at[i % 8]; },
          [&](auto visit) {
            TERRACE_UNROLL
            for (int i = 0; i < kSize / 2; ++i) visit(sums[i / 8].at[i % 8], i);
          });
    }
    finish_cached(values);
    if (first + Softmax::kKeys < all_keys) fetch_cached(keys, cache.keys, first + Softmax::kKeys);
    if (first >= own_keys) continue;
    TERRACE_UNROLL
    for (int k = 0; k < Softmax::kTiles; ++k) {
      const TileA weights = to_tile_a(scores[k], scratch);
      TERRACE_UNROLL
      for (int n = 0; n < kSize / 16; ++n) {
        if (first_value + 16 * n >= size) continue;
        multiply_now(sums[n], weights, load_tile_b_across([&](int line, int half) {
                       return values + (16 * k + line) * pitch + first_value + 16 * n + 8 * half;
                     }));
      }
    }
  }
  if (own_keys > 0) softmax.write<kSize>([&](int i) -> float& { return sums[i / 8].at[i % 8]; });
}

template <int kSize>
TERRACE_DEVICE void run(const Flash<kSize>& task, std::byte* shared) {
  flash<kSize, false>(task.work, shared);
}

template <int kSize>
TERRACE_DEVICE void run(const Coded<Flash<kSize>>& task, std::byte* shared) {
  flash<kSize, true>(task.work, shared);
}

}  // namespace terrace::gpu::kernels
