#pragma once

// Splitting a layer's misses between the link and the host.

#include "backend/gpu/kernels/lookahead.h"

namespace terrace::gpu::kernels {

/// A layer's missed experts, in `Dispatch::shared_bytes` of shared memory. The block synchronises between the calls.
class Misses {
 public:
  TERRACE_DEVICE Misses(const Dispatch& task, std::byte* shared)
      : expert_chunks_(task.layout.expert_chunks()),
        rows_(carve<int>(shared, task.experts)),
        priorities_(carve<int>(shared, task.experts)),
        listed_(carve<int>(shared, task.experts)),
        ranks_(carve<int>(shared, task.experts)),
        ranked_rows_(carve<int>(shared, task.experts)),
        guesses_(carve<int>(shared, kMostGuesses)),
        carried_(carve<int>(shared, 1)),
        count_(carve<int>(shared, 1)),
        unfetchable_(carve<int>(shared, 1)) {
    for (int expert = thread(); expert < task.experts; expert += threads()) rows_[expert] = priorities_[expert] = 0;
    if (thread() == 0) *count_ = *unfetchable_ = 0;
  }

  TERRACE_DEVICE void add(int expert, bool fetchable) const {
    if (count_up(rows_ + expert) > 0) return;
    listed_[count_up(count_)] = expert;
    if (fetchable) return;
    priorities_[expert] = -1;
    count_up(unfetchable_);
  }

  /// By one team, beside `add`. Guesses count only once the depot has some of them, which shows that they are fresh.
  TERRACE_DEVICE void look_in(const Depot& depot, uint32_t ticket) const {
    const int guess = lane() < kMostGuesses ? depot.link->guesses[lane()] : -1, carried = carried_chunks(depot, ticket);
    const bool begun = guess >= 0 && carried > lane() * expert_chunks_;
    if (begun) priorities_[guess] = kMostGuesses - lane();
    if (lane() < kMostGuesses) guesses_[lane()] = begun ? guess : -1;
    if (lane() == 0) *carried_ = carried;
  }

  /// The link takes the first: those in the depot, and then those with the most rows, which cost the host most. Those
  /// that it cannot fetch are the last.
  TERRACE_DEVICE void sort() const {
    const auto key = [&](int expert) { return (priorities_[expert] * 65536 + rows_[expert]) * 1024 - expert; };
    for (int index = thread(); index < count(); index += threads()) {
      const int expert = listed_[index], own = key(expert);
      int rank = 0;
      TERRACE_KEEP_LOOP
      for (int i = 0; i < count(); ++i) rank += key(listed_[i]) > own ? 1 : 0;
      ranks_[expert] = rank;
      ranked_rows_[rank] = rows_[expert];
    }
  }

  TERRACE_DEVICE int count() const { return *count_; }
  TERRACE_DEVICE int fetchable() const { return count() - *unfetchable_; }
  TERRACE_DEVICE int expert(int index) const { return listed_[index]; }
  TERRACE_DEVICE int rank(int expert) const { return ranks_[expert]; }
  TERRACE_DEVICE const int* ranked_rows() const { return ranked_rows_; }
  /// `kMostGuesses` if the depot has none of it.
  TERRACE_DEVICE int guess_of(int expert) const { return kMostGuesses - priorities_[expert]; }

  /// The experts in the depot that have at least so many rows.
  TERRACE_DEVICE float carried(int least_rows) const {
    int chunks = 0;
    TERRACE_KEEP_LOOP
    for (int guess = 0; guess < kMostGuesses && guesses_[guess] >= 0; ++guess) {
      if (rows_[guesses_[guess]] >= least_rows) chunks += least(*carried_ - guess * expert_chunks_, expert_chunks_);
    }
    return fast_divide(static_cast<float>(chunks), static_cast<float>(expert_chunks_));
  }

 private:
  int expert_chunks_;
  int *rows_, *priorities_, *listed_, *ranks_, *ranked_rows_, *guesses_, *carried_, *count_, *unfetchable_;
};

TERRACE_DEVICE void list_miss(const Dispatch& task, int expert, int guess, std::byte* slot, Miss& miss) {
  TERRACE_UNROLL
  for (int part = 0; part < 3; ++part) {
    Piece piece = task.formats[part];
    piece.source = task.sources[3 * expert + part];
    piece.tiles = slot + task.offsets[part];
    miss.parts[part] = piece;
    miss.depot_offsets[part] = guess < kMostGuesses
                                   ? task.layout.first_chunk(guess, part) * Chunk::kBytes + place_in_line(piece.source)
                                   : Miss::kNotCarried;
  }
}

/// A request waits for a round trip over the link, so a layer without work for the host writes nothing to it.
TERRACE_DEVICE void run(const Dispatch& task, std::byte* shared) {
  const Exchange& layer = task.exchange;
  const Misses misses(task, shared);
  const int from_last = threads() - 1 - thread();
  block_sync();
  await_inputs();
  const PoolState pool = *task.pool;
  const uint32_t ticket = layer.state->ticket + layer.layer;
  if (team() == teams() - 1) {
    // What is on its way clears the link while this kernel runs.
    if (from_last == 0) {
      signal(&task.depot.link->open, 0U);
      signal(&task.depot.link->busy, 1U);
      signal(&task.depot.link->reached, ticket);
    }
    misses.look_in(task.depot, ticket);
  }
  TERRACE_KEEP_LOOP
  for (int pair = thread(); pair < layer.pairs(); pair += threads()) {
    const Choice choice = layer.choice(pair);
    if (choice.slot == nullptr) misses.add(choice.expert, task.sources[3 * choice.expert] != nullptr);
  }
  block_sync();
  misses.sort();
  const float carried = misses.carried(1);
  block_sync();

  const int most_fetches = least(pool.spares - pool.taken, misses.fetchable());
  const int fetches = pool.costs.fetches(misses.ranked_rows(), misses.count(), most_fetches, carried);
  const bool host_has_work = fetches < misses.count(), asks = host_has_work || task.last;
  std::byte* const* spares = task.spares + pool.taken;
  for (int at = 4 * from_last; host_has_work && at < layer.rows * layer.width; at += 4 * threads()) {
    store(task.host_x + at, load<Quad>(task.x + at));
  }
  TERRACE_KEEP_LOOP
  for (int pair = thread(); pair < layer.pairs(); pair += threads()) {
    const Choice choice = layer.choice(pair);
    const int rank = choice.slot != nullptr ? -1 : misses.rank(choice.expert);
    const int place = rank < 0 ? Placement::kCache : rank < fetches ? pool.taken + rank : Placement::kHost;
    const Placement placement{static_cast<int16_t>(choice.expert), static_cast<int16_t>(place)};
    layer.journal.placements[pair] = placement;
    if (asks) task.host_placements[pair] = placement;
    if (place >= 0) layer.choice(pair).slot = spares[rank];
  }
  TERRACE_KEEP_LOOP
  for (int index = from_last; index < misses.count(); index += threads()) {
    const int expert = misses.expert(index), rank = misses.rank(expert);
    if (rank < fetches) list_miss(task, expert, misses.guess_of(expert), spares[rank], layer.misses[rank]);
  }
  if (asks) block_sync();
  if (thread() > 0) return;
  const auto now = static_cast<uint32_t>(nanoseconds());
  *layer.journal.report = {now, now, now, misses.carried(0), carried};
  layer.state->fetches = fetches;
  layer.state->host_has_work = host_has_work ? 1 : 0;
  task.pool->taken = pool.taken + fetches;
  if (asks) post(&layer.flags->requested, ticket);
}

}  // namespace terrace::gpu::kernels
