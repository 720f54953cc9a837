#pragma once

// The prompt product of prompt_core.h on Hopper's asynchronous matrix units.

#include "backend/gpu/kernels/prompt_products.h"
#include "backend/gpu/kernels/prompt_reads.h"
#include "backend/gpu/kernels/wide_arguments.h"
#include "backend/gpu/lanes/cuda_wide_tiles.h"

namespace terrace::gpu::kernels {

#ifdef TERRACE_WIDE_TILES

/// What prompt_products.h asks of a core. Each four teams multiply the weights that they unpack.
struct WideCore {
  int stages;

  TERRACE_DEVICE Batch batch(const PromptRows& x) const { return find_batch(x); }

  TERRACE_DEVICE Results multiply(const Matrix& matrix, const std::byte* tile, const PromptRows& x, const Batch& batch,
                                  std::byte* shared) const {
    const int input_bytes = kPromptRows * Panels::kLineBytes,
              stage_bytes = input_bytes + threads() * Panels::kLineBytes;
    const int spans = ceil_div(matrix.inputs, kSpanValues);
    const int span_bytes = matrix.span_bytes * kSpanValues / matrix.span_values;
    if (tile != nullptr) prefetch(tile, least(3 * span_bytes, matrix.tile_bytes));
    const uint32_t* codebook = keep_codebook(matrix, shared + stages * stage_bytes);
    // Each half of a team copies one line at a time, and lane i knows the row of the team's ith line.
    const int team_lines = kPromptRows / teams(), first_line = team() * team_lines + lane() / 16;
    const int place = batch.first + least(team() * team_lines + lane(), batch.count - 1);
    const int own_row = x.source != nullptr ? x.source[place] : place;
    WideSums sums[2];

    TERRACE_KEEP_LOOP
    for (int span = 0; span < spans; ++span) {
      std::byte* stage = shared + (span & (stages - 1)) * stage_bytes;
      const Panels inputs{stage, kPromptRows}, weights{stage + input_bytes, threads()};
      if (stages == 1) {
        finish_wide_products();
        block_sync();
      }
      const int column = span * kSpanValues + lane() % 16 * 8;
      const uint16_t* from = x.halves + least(column, matrix.inputs - 8);
      for (int done = 0; done < team_lines && team() * team_lines + done < batch.count; done += 16) {
        TERRACE_UNROLL
        for (int i = 0; i < 16; i += 2) {
          start_copy(inputs.chunk(first_line + done + i, lane() % 16),
                     from + int64_t{from_lane(own_row, done + i + lane() / 16)} * matrix.inputs,
                     column < matrix.inputs);
        }
      }
      if (tile != nullptr) {
        const int ahead = (span + 3) * span_bytes;
        prefetch(tile + ahead, least(span_bytes, matrix.tile_bytes - ahead));
        dequantise_span(matrix, tile, codebook, span,
                        [&](int index, const Words4& chunk) { store(weights.chunk(thread(), index), chunk); });
      }
      finish_copies();
      publish_lines();
      finish_wide_products();
      block_sync();
      start_products(sums, inputs, weights, batch.count, span > 0);
    }
    finish_wide_products();
    block_sync();

    const Results results{reinterpret_cast<float*>(shared)};
    TERRACE_UNROLL
    for (int m = 0; m < 2; ++m) {
      settle(sums[m]);
      TERRACE_UNROLL
      for (int i = 0; i < WideSums::kCount; i += 2) {
        store(results.at(64 * m + WideSums::row(i), team() / 4 * 128 + WideSums::column(i)),
              Words2{{bits_of(sums[m].at[i]), bits_of(sums[m].at[i + 1])}});
      }
    }
    block_sync();
    return results;
  }

 private:
  /// Copies the first team's codebook to shared memory, and returns the one that this team should read.
  static TERRACE_DEVICE const uint32_t* keep_codebook(const Matrix& matrix, std::byte* room) {
    constexpr int kBytes = Wide<PromptProduct>::kCodebookBytes;
    auto* owner = reinterpret_cast<const uint32_t**>(room + kBytes);
    if (team() == 0) {
      const bool fits = matrix.codebook_bytes <= kBytes;
      *owner = fits ? matrix.codebook : nullptr;
      for (int at = 4 * lane(); fits && 4 * at < matrix.codebook_bytes; at += 4 * 32) {
        start_copy(room + 4 * at, matrix.codebook + at);
      }
      finish_copies();
    }
    block_sync();
    return *owner == matrix.codebook ? reinterpret_cast<const uint32_t*>(room) : matrix.codebook;
  }

  static TERRACE_DEVICE void start_products(WideSums (&sums)[2], const Panels& inputs, const Panels& weights, int rows,
                                            bool adds) {
    // The matrix units undo the permutation themselves, so they get line 0's addresses.
    const uint64_t first_rows = describe_lines(inputs.start);
    const uint64_t columns = describe_lines(weights.start + from_lane(team() / 4, 0) * 128 * 128);
    const auto start = [&](int m) {
      begin_wide_products();
      TERRACE_UNROLL
      for (int k = 0; k < 8; ++k) {
        start_wide_product(sums[m], first_rows + (k / 4 * inputs.lines + 64 * m) * 8 + k % 4 * 2,
                           columns + k / 4 * weights.lines * 8 + k % 4 * 2, adds || k > 0);
      }
      end_wide_products();
    };
    start(0);
    if (rows > 64) start(1);
  }
};

#endif

template <class Task>
TERRACE_DEVICE void run([[maybe_unused]] const Wide<Task>& wide, [[maybe_unused]] std::byte* shared) {
#ifdef TERRACE_WIDE_TILES
  run(wide.task, shared, WideCore{wide.stages});
#else
  __trap();
#endif
}

}  // namespace terrace::gpu::kernels
