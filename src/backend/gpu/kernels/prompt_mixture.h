#pragma once

// Sorting a prompt's rows by expert, and mixing their results.

#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/kernels/routing.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE void run(const Route& task, std::byte* shared) {
  await_inputs();
  const int row = block_x() * teams() + team();
  if (row >= task.rows) return;
  const Router router(task.logits, shared + team() * task.logits.shared_bytes());
  router.read(row, lane(), 32);
  team_sync();
  router.gather(router.floor(), lane(), 32);
  team_sync();
  const Routed routed = router.choose();
  if (lane() >= task.logits.used) return;
  const int pair = row * task.logits.used + lane();
  task.pairs.experts[pair] = routed.expert;
  task.pairs.shares[pair] = routed.share;
  // The order within an expert varies from run to run, and changes no row's result.
  task.pairs.places[pair] = count_up(task.pairs.counts + routed.expert);
}

TERRACE_DEVICE void run(const BatchPairs& task, std::byte* shared) {
  await_inputs();
  int* spare = carve<int>(shared, 64);
  const int expert = thread(), count = expert < task.experts ? task.pairs.counts[expert] : 0;
  const int batches = ceil_div(count, +kPromptRows);
  const int start = block_prefix(count, spare), first_batch = block_prefix(batches, spare);
  if (expert < task.experts) {
    task.pairs.starts[expert] = start;
    task.pairs.counts[expert] = 0;
  }
  if (thread() == threads() - 1) spare[32] = first_batch + batches;
  for (int i = 0; i < batches; ++i) {
    task.batches[first_batch + i] = {expert, start + i * kPromptRows, least(+kPromptRows, count - i * kPromptRows)};
  }
  block_sync();
  for (int i = spare[32] + thread(); i < task.batch_count; i += threads()) task.batches[i] = {};
}

TERRACE_DEVICE void run(const PlacePairs& task, std::byte* /*shared*/) {
  await_inputs();
  const int pair = block_x() * threads() + thread();
  if (pair >= task.rows * task.used) return;
  const int place = task.pairs.places[pair] + task.pairs.starts[task.pairs.experts[pair]];
  task.pairs.places[pair] = place;
  task.pairs.rows[place] = pair / task.used;
}

TERRACE_DEVICE void run(const MixExperts& task, std::byte* /*shared*/) {
  await_inputs();
  const int row = block_x(), used = task.logits.used, width = task.out.pitch;
  const float share = shared_share(task.logits, row);
  for (int column = 8 * thread(); column < width; column += 8 * threads()) {
    Quad low{}, high{};
    for (int pair = row * used; pair < (row + 1) * used; ++pair) {
      const Words4 result = load<Words4>(task.results + int64_t{task.pairs.places[pair]} * width + column);
      low = fused(from_bf16(result.at[0], result.at[1]), task.pairs.shares[pair], low);
      high = fused(from_bf16(result.at[2], result.at[3]), task.pairs.shares[pair], high);
    }
    float* out = task.out.row(row) + column;
    low = fused(load<Quad>(out), share, low);
    high = fused(load<Quad>(out + 4), share, high);
    store(out, low);
    store(out + 4, high);
  }
}

}  // namespace terrace::gpu::kernels
