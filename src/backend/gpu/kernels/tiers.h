#pragma once

// Every kernel of the expert tiers, and the one that ends a layer's hand-off.

#include "backend/gpu/kernels/dispatch.h"
#include "backend/gpu/kernels/write_back.h"

namespace terrace::gpu::kernels {

/// After one wait has failed, the step's other layers do not wait.
TERRACE_DEVICE void await_answer(const Collect& task) {
  const Exchange& layer = task.exchange;
  if (layer.state->gave_up != 0) return;
  const uint32_t ticket = layer.state->ticket + layer.layer;
  const uint64_t deadline = nanoseconds() + task.patience;
  while (static_cast<int32_t>(peek(&layer.flags->answered) - ticket) < 0) {
    if (poll_clock() < deadline) continue;
    layer.state->gave_up = 1;
    return post(&layer.flags->gave_up, 1U);
  }
}

TERRACE_DEVICE void collect(const Collect& task, std::byte* shared) {
  constexpr int kInFlight = 6;
  const Exchange& layer = task.exchange;
  int *count = carve<int>(shared, 1), *wanted = carve<int>(shared, layer.pairs());
  if (thread() == 0) *count = 0;
  block_sync();
  TERRACE_KEEP_LOOP
  for (int pair = thread(); pair < layer.pairs(); pair += threads()) {
    if (layer.choice(pair).slot == nullptr) wanted[count_up(count)] = pair;
  }
  if (thread() == threads() - 1) await_answer(task);
  block_sync();

  const int total = *count * layer.width;
  for (int first = 4 * thread(); first < total; first += kInFlight * 4 * threads()) {
    Words4 values[kInFlight] = {};
    int places[kInFlight];
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int at = first + i * 4 * threads();
      places[i] = at < total ? wanted[at / layer.width] * layer.width + at % layer.width : -1;
      if (at < total) values[i] = load_fresh(task.results + places[i]);
    }
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (places[i] >= 0) store(task.computed + places[i], values[i]);
    }
  }
  if (thread() == 0) layer.journal.report->answered_at = static_cast<uint32_t>(nanoseconds());
}

TERRACE_DEVICE void run(const Collect& task, std::byte* shared) {
  await_inputs();
  if (task.exchange.state->host_has_work != 0) collect(task, shared);
}

TERRACE_DEVICE void note_logits(const RouterLogits& logits, int rows, const Columns& noted) {
  TERRACE_KEEP_LOOP
  for (int at = 4 * thread(); at < rows * noted.pitch; at += 4 * threads()) {
    store(noted.values + at, router_logits(logits, at / noted.pitch, at % noted.pitch));
  }
}

TERRACE_DEVICE void fetch_misses(const Resolve& task, int count, uint32_t ticket, std::byte* shared) {
  const int carried_bytes = carried_chunks(task.depot, ticket) * Chunk::kBytes;
  for (int index = block_y() - 1; index < count; index += task.abreast) {
    const Miss& miss = task.collect.exchange.misses[index];
    take_turns(miss.parts, {}, [&](int part, const Piece& piece, int first, int end) {
      const int start = miss.depot_offsets[part];
      fetch_rows(piece, first, end, shared, [&](int offset) {
        return start + offset < carried_bytes ? task.depot.memory + (start + offset) : piece.source + offset;
      });
    });
  }
}

TERRACE_DEVICE void run(const Resolve& task, std::byte* shared) {
  const Exchange& layer = task.collect.exchange;
  await_inputs();
  const HandOff state = *layer.state;
  const uint32_t ticket = state.ticket + layer.layer;
  const bool guesses = state.looks_ahead != 0 && task.next.slots != nullptr;
  if (block_y() > state.fetches) return;
  if (block_y() > 0) {
    fetch_misses(task, state.fetches, ticket, shared);
  } else if (block_x() != Resolve::kGuess) {
    if (block_x() == Resolve::kCollect && task.collects && state.host_has_work != 0) collect(task.collect, shared);
    if (block_x() == Resolve::kNoteLogits) note_logits(task.logits, layer.rows, layer.journal.logits);
    return;
  } else if (guesses) {
    list_chunks(task.depot, task.next, Guesser<kMostGuesses>(task.next, layer.rows, shared).guess(task.logits, true),
                ticket + 1);
    block_sync();
  }

  // The last of the blocks that fetch or guess hands on the link, and the depot with it.
  Link& link = *task.depot.link;
  if (thread() > 0 || !is_last_of(1 + least(state.fetches, task.abreast) * blocks_x(), &link.blocks_done)) return;
  guesses ? signal(&link.open, ticket + 1) : signal(&link.busy, 0U);
  layer.journal.report->fetched_at = static_cast<uint32_t>(nanoseconds());
}

}  // namespace terrace::gpu::kernels
