#pragma once

// A layer's rows resemble the next layer's, so the next router's choice for them is a guess at its misses. Guesses are
// copied as they are to a depot, which is only a nearer place to fetch from: a wrong or late one changes nothing.

#include "backend/gpu/kernels/fetch.h"
#include "backend/gpu/kernels/guesser.h"

namespace terrace::gpu::kernels {

/// By a whole team: how many chunks, from the first on, the depot holds for the layer with this ticket.
TERRACE_DEVICE int carried_chunks(const Depot& depot, uint32_t ticket) {
  uint32_t first_missing = ~0U;
  if (lane() < depot.carriers) {
    const uint64_t progress = receive(depot.link->progress + lane());
    first_missing = progress >> 32 == ticket ? static_cast<uint32_t>(progress) : lane();
  }
  return static_cast<int>(~team_max(~first_missing));
}

/// By a whole block.
TERRACE_DEVICE void list_chunks(const Depot& depot, const LaterLayer& next, const int* guesses, uint32_t ticket) {
  if (thread() < kMostGuesses) depot.link->guesses[thread()] = guesses[thread()];
  TERRACE_KEEP_LOOP
  for (int piece = team(); piece < 3 * kMostGuesses && guesses[piece / 3] >= 0; piece += teams()) {
    const int guess = piece / 3, part = piece % 3;
    const std::byte* source = next.sources[3 * guesses[guess] + part];
    const int lead = place_in_line(source), bytes = lead + next.layout.part_bytes[part];
    Chunk* chunks = depot.chunks + next.layout.first_chunk(guess, part);
    for (int index = lane(); index < next.layout.part_chunks(part); index += 32) {
      const int at = index * Chunk::kBytes;
      const Chunk chunk{source - lead + at, least(bytes - at, +Chunk::kBytes), ticket};
      store(chunks + index, __builtin_bit_cast(Words4, chunk));
    }
  }
}

/// A carrier's next chunk, and its number. Each takes every so many, so only it writes their places in the depot.
struct Errand {
  Chunk chunk;
  int index;
};

/// By one thread, after its last errand. The chunk is from nowhere once the carrier should end.
TERRACE_DEVICE Errand await_errand(const Carry& task, uint32_t ticket, int index) {
  Link& link = *task.depot.link;
  const uint64_t deadline = nanoseconds() + task.patience;
  bool has_left = false;
  do {
    const uint32_t open = glance(&link.open), reached = glance(&link.reached);
    if (static_cast<int32_t>(reached - task.last_ticket) >= 0) break;
    if (open == 0) continue;
    if (open != ticket) {
      ticket = open;
      index = block_x();
      has_left = false;
    }
    if (index < task.depot.most_chunks) {
      const auto chunk = __builtin_bit_cast(Chunk, load_fresh(task.depot.chunks + index));
      if (chunk.ticket == ticket) return {chunk, index};
    }
    if (block_x() == 0 && !has_left) signal(&link.busy, 0U);
    has_left = true;
  } while (poll_clock() < deadline);
  return {};
}

TERRACE_DEVICE void run(const Carry& task, std::byte* shared) {
  constexpr int kPitch = 16 * 32 * Carry::kMaxTeams, kInFlight = Chunk::kBytes / kPitch;
  static_assert(sizeof(Errand) <= Carry::kSharedBytes);
  Errand& errand = *carve<Errand>(shared, 1);
  await_inputs();
  if (thread() == 0) errand = await_errand(task, 0, 0);
  for (block_sync(); errand.chunk.from != nullptr; block_sync()) {
    const int own = 16 * thread(), bytes = errand.chunk.bytes - own;
    const std::byte* from = errand.chunk.from + own;
    Words4 words[kInFlight] = {};
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (i * kPitch < bytes) words[i] = load_passing<Words4>(from + i * kPitch);
    }
    std::byte* to = task.depot.memory + errand.index * Chunk::kBytes + own;
    TERRACE_UNROLL
    for (int i = 0; i < kInFlight; ++i) store(to + i * kPitch, words[i]);
    block_sync();
    if (thread() > 0) continue;
    const int next = errand.index + task.depot.carriers;
    publish(task.depot.link->progress + block_x(), uint64_t{errand.chunk.ticket} << 32 | static_cast<uint32_t>(next));
    errand = await_errand(task, errand.chunk.ticket, next);
  }
}

}  // namespace terrace::gpu::kernels
