#pragma once

// What a later layer's router would choose for this layer's rows.

#include "backend/gpu/kernels/routing.h"
#include "backend/gpu/kernels/tier_arguments.h"
#include "backend/gpu/lanes/link.h"

namespace terrace::gpu::kernels {

/// Works out up to `kMost` guesses in a block's shared memory, for as many rows as it has teams.
template <int kMost>
class Guesser {
 public:
  TERRACE_DEVICE Guesser(const LaterLayer& layer, int rows, std::byte* shared)
      : layer_(layer),
        rows_(least(rows, teams())),
        pitch_(round_up(layer.experts, 4)),
        keys_(carve<uint32_t>(shared, rows_ * pitch_)),
        wanted_(carve<int>(shared, threads())),
        votes_(carve<int>(shared, threads())),
        guesses_(carve<int>(shared, kMost)),
        their_votes_(carve<int>(shared, kMost)) {}

  /// The misses that the link can fetch, or those that it cannot: the likeliest first, and then -1.
  TERRACE_DEVICE const int* guess(const RouterLogits& logits, bool fetchable) const {
    read(logits);
    block_sync();
    if (team() < rows_) choose(team(), fetchable);
    block_sync();
    if (thread() < pairs()) votes_[thread()] = count_votes(thread());
    block_sync();
    if (thread() < pairs() && votes_[thread()] > 0) {
      int rank = 0;
      TERRACE_KEEP_LOOP
      for (int pair = 0; pair < pairs(); ++pair) rank += votes_[pair] > votes_[thread()] ? 1 : 0;
      if (rank < kMost) {
        guesses_[rank] = wanted_[thread()];
        their_votes_[rank] = votes_[thread()];
      }
    }
    block_sync();
    return guesses_;
  }

  TERRACE_DEVICE int votes(int guess) const { return their_votes_[guess] / threads(); }

 private:
  /// The low bits of a key are its expert, so no two are equal.
  static constexpr uint32_t kExpertBits = 1023;

  TERRACE_DEVICE int pairs() const { return rows_ * layer_.used; }

  TERRACE_DEVICE void read(const RouterLogits& logits) const {
    TERRACE_KEEP_LOOP
    for (int at = 4 * thread(); at < rows_ * pitch_; at += 4 * threads()) {
      const int first = at % pitch_;
      const Quad values = router_logits(logits, at / pitch_, layer_.first_logit + first);
      Words4 keys;
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        keys.at[i] = first + i < layer_.experts ? (sort_key(values.at[i]) & ~kExpertBits) | (first + i) : 0;
      }
      store(keys_ + at, keys);
    }
    if (thread() < kMost) guesses_[thread()] = -1;
  }

  /// Lists the row's choices in order, with -1 for those that are no such misses.
  TERRACE_DEVICE void choose(int row, bool fetchable) const {
    uint32_t above = ~0U, own = 0;
    TERRACE_KEEP_LOOP
    for (int rank = 0; rank < layer_.used; ++rank) {
      uint32_t best = 0;
      for (int at = 4 * lane(); at < pitch_; at += 4 * 32) {
        const Words4 keys = load<Words4>(keys_ + row * pitch_ + at);
        TERRACE_UNROLL
        for (const uint32_t key : keys.at) best = key < above ? greatest(best, key) : best;
      }
      above = team_max(best);
      own = lane() == rank ? above : own;
    }
    const auto expert = static_cast<int>(own & kExpertBits);
    if (lane() >= layer_.used) return;
    const bool missed = layer_.slots[expert] == nullptr, has_source = layer_.sources[3 * expert] != nullptr;
    wanted_[row * layer_.used + lane()] = missed && has_source == fetchable ? expert : -1;
  }

  /// An earlier choice is surer, and has more votes. They all go to an expert's first pair, and no two sums are equal.
  TERRACE_DEVICE int count_votes(int own) const {
    if (wanted_[own] < 0) return 0;
    int votes = 0;
    TERRACE_KEEP_LOOP
    for (int pair = 0, worth = layer_.used; pair < pairs(); ++pair, worth = (worth > 1 ? worth - 1 : layer_.used)) {
      if (wanted_[pair] != wanted_[own]) continue;
      if (pair < own) return 0;
      votes += worth;
    }
    return votes * threads() + own;
  }

  const LaterLayer& layer_;
  int rows_, pitch_;
  uint32_t* keys_;
  int *wanted_, *votes_, *guesses_, *their_votes_;
};

TERRACE_DEVICE void run(const Foresee& task, std::byte* shared) {
  await_inputs();
  const Guesser<PostedGuess::kForLayer> guesser(task.layers[block_x()], task.rows, shared);
  const int* guesses = guesser.guess(task.logits, false);
  if (thread() >= PostedGuess::kForLayer) return;
  const int expert = guesses[thread()];
  const PostedGuess guess{static_cast<int16_t>(expert), static_cast<int16_t>(expert < 0 ? 1 : guesser.votes(thread()))};
  signal(task.posted + block_x() * PostedGuess::kForLayer + thread(), __builtin_bit_cast(uint32_t, guess));
}

}  // namespace terrace::gpu::kernels
