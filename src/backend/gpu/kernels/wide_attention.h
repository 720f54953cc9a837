#pragma once

// Flash attention on Hopper's asynchronous matrix units. Two squads have 64 queries each, so that one multiplies while
// the other weighs. A third brings chunks of keys and of values in turn.

#include "backend/gpu/kernels/prompt_queries.h"
#include "backend/gpu/kernels/wide_ring.h"

namespace terrace::gpu::kernels {

#ifdef TERRACE_WIDE_TILES

/// Every operand is a stage: 64 lines, in panels of 64 values.
template <int kSize, bool kCoded>
class WideAttention {
  using Task = WideFlash<kSize>;
  using Softmax = TeamSoftmax<2>;
  static constexpr int kLines = 64, kPanelBytes = kLines * 128;

 public:
  TERRACE_DEVICE WideAttention(const FlashWork& work, const QueryBlock& block, std::byte* shared)
      : work_(work),
        block_(block),
        queries_(shared),
        ring_(shared + 2 * Task::kStageBytes, Task::kStages, Task::kStageBytes,
              shared + (2 + Task::kStages) * Task::kStageBytes, kCoded ? 4 : 128, 8) {}

  static TERRACE_DEVICE auto octets_in(std::byte* stage, int line) {
    return [=](int column) { return stage + column / 64 * kPanelBytes + line * 128 + ((column / 8 ^ line) & 7) * 16; };
  }

  TERRACE_DEVICE void fill() {
    const KvCache& cache = work_.layer.cache;
    const int keys = block_.keys();
    copy_queries();
    TERRACE_KEEP_LOOP
    for (int first = 0; first < keys; first += kLines) {
      int64_t offsets[4];
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) offsets[i] = block_.offset(least(first + line(i), keys - 1));
      TERRACE_KEEP_LOOP
      for (int kind = 0; kind < 2; ++kind, ring_.advance()) {
        copy(ring_.wait_until_empty(), [&](int i) { return (kind == 0 ? cache.keys : cache.values) + offsets[i]; });
        ring_.filled().arrive_after_copies();
      }
    }
    finish_copies();
  }

  /// A stage's codes are on their way while those of the one before are widened. Each team then arrives once.
  TERRACE_DEVICE void fill_coded() {
    const KvCache& cache = work_.layer.cache;
    const int keys = block_.keys(), stages = 2 * ceil_div(keys, +kLines);
    copy_queries();
    std::byte* landed = nullptr;
    Barrier filled{};
    TERRACE_KEEP_LOOP
    for (int index = 0; index <= stages; ++index, ring_.advance()) {
      std::byte* stage = nullptr;
      if (index > 0) finish_copies();
      if (index < stages) {
        stage = ring_.wait_until_empty();
        const uint16_t* cached = index % 2 == 0 ? cache.keys : cache.values;
        TERRACE_UNROLL
        for (int i = 0; i < 4; ++i) {
          start_coded_line(cached + block_.coded_offset(least(index / 2 * kLines + line(i), keys - 1)), kSize,
                           octets_in(stage, line(i)));
        }
      }
      if (index > 0) {
        TERRACE_UNROLL
        for (int i = 0; i < 4; ++i) widen_coded_line(kSize, octets_in(landed, line(i)));
        publish_lines();
        filled.arrive();
      }
      landed = stage;
      filled = ring_.filled();
    }
  }

  TERRACE_DEVICE void attend() {
    const uint64_t queries = describe_lines(queries_ + squad() * Task::kStageBytes);
    const int all_keys = from_lane(block_.keys(), 0);
    Softmax softmax(work_, block_);
    WideSums sums[kSize / 128] = {};
    TERRACE_KEEP_LOOP
    for (int first = 0; first < all_keys; first += kLines) {
      const Softmax::Seen seen = softmax.seen(first);
      const uint64_t keys = describe_lines(ring_.wait_until_full());
      WideSums scores = {};
      begin_wide_products();
      TERRACE_UNROLL
      for (int k = 0; k < kSize / 16; ++k) {
        const int at = k / 4 * kPanelBytes / 16 + k % 4 * 2;
        start_wide_product<kLines>(scores, queries + at, keys + at);
      }
      finish_stage();
      settle(scores);

      softmax.weigh(
          seen, [&](int i) -> float& { return scores.at[i]; },
          [&](auto visit) {
            TERRACE_UNROLL
            for (int i = 0; i < kSize / 2; ++i) visit(sums[i / 64].at[i % 64], i);
          });
      TileA weights[Softmax::kTiles];
      TERRACE_UNROLL
      for (int i = 0; i < 4 * Softmax::kTiles; ++i)
        weights[i / 4].at[i % 4] = to_f16_pair(scores.at[2 * i], scores.at[2 * i + 1]);
      TERRACE_UNROLL
      for (TileA& operand : weights) settle(operand);
      TERRACE_UNROLL
      for (WideSums& part : sums) settle(part);

      const uint64_t values = describe_lines(ring_.wait_until_full(), kPanelBytes);
      begin_wide_products();
      TERRACE_UNROLL
      for (int i = 0; i < Softmax::kTiles * kSize / 128; ++i) {
        const int n = i % (kSize / 128), k = i / (kSize / 128);
        start_wide_product_across(sums[n], weights[k], values + (2 * n * kPanelBytes + 16 * k * 128) / 16);
      }
      finish_stage();
      TERRACE_UNROLL
      for (WideSums& part : sums) settle(part);
    }
    softmax.write<kSize>([&](int i) -> float& { return sums[i / 64].at[i % 64]; });
  }

 private:
  /// Eight threads copy a line, and each has four lines.
  static TERRACE_DEVICE int line(int i) { return thread() % 128 / 8 + 16 * i; }

  template <class LineAt>
  static TERRACE_DEVICE void copy(std::byte* stage, LineAt line_at) {
    const uint16_t* from_lines[4];
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) from_lines[i] = here(line_at(i) + lane() % 8 * 8);
    const uint32_t to = shared_address(stage) + line(0) * 128 + ((lane() ^ line(0)) & 7) * 16;
    TERRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      TERRACE_UNROLL
      for (int panel = 0; panel < kSize / 64; ++panel)
        start_copy_if(true, to + i * 16 * 128 + panel * kPanelBytes, from_lines[i] + 64 * panel);
    }
  }

  /// They arrive with the first keys.
  TERRACE_DEVICE void copy_queries() const {
    TERRACE_KEEP_LOOP
    for (int first = 0; first < 2 * kLines; first += kLines) {
      copy(queries_ + first / kLines * Task::kStageBytes, [&](int i) { return block_.query(first + line(i)); });
    }
  }

  TERRACE_DEVICE void finish_stage() {
    end_wide_products();
    finish_wide_products();
    ring_.emptied().arrive();
    ring_.advance();
  }

  const FlashWork& work_;
  const QueryBlock& block_;
  std::byte* queries_;
  Ring ring_;
};

#endif

template <int kSize, bool kCoded>
TERRACE_DEVICE void wide_flash([[maybe_unused]] const WideFlash<kSize>& task, [[maybe_unused]] std::byte* shared) {
#ifdef TERRACE_WIDE_TILES
  const QueryBlock block(task.work, task.kQueries);
  await_inputs();
  if (block.count() <= 0) return;
  WideAttention<kSize, kCoded> attention(task.work, block, shared);
  block_sync();
  if (squad() >= 2) {
    shed_registers<56>();
    if constexpr (kCoded) {
      attention.fill_coded();
    } else {
      attention.fill();
    }
  } else {
    claim_registers<224>();
    attention.attend();
  }
#else
  __trap();
#endif
}

template <int kSize>
TERRACE_DEVICE void run(const WideFlash<kSize>& task, std::byte* shared) {
  wide_flash<kSize, false>(task, shared);
}

template <int kSize>
TERRACE_DEVICE void run(const Coded<WideFlash<kSize>>& task, std::byte* shared) {
  wide_flash<kSize, true>(task, shared);
}

}  // namespace terrace::gpu::kernels
