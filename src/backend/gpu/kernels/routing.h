#pragma once

// Choosing experts.

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/kernels/quads.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE Quad router_logits(const RouterLogits& logits, int row, int column) {
  const float* first = logits.values.row(row * logits.planes) + column;
  Quad total = load<Quad>(first);
  TERRACE_UNROLL
  for (int plane = 1; plane < RouterLogits::kMostPlanes; ++plane) {
    total = total + (plane < logits.planes ? load<Quad>(first + plane * logits.values.pitch) : Quad{});
  }
  return total;
}

TERRACE_DEVICE float shared_share(const RouterLogits& logits, int row) {
  return sigmoid(router_logits(logits, row, logits.shared_gate()).at[0]);
}

struct Routed {
  int expert;
  float share;
};

/// One row's choice, worked out in `RouterLogits::shared_bytes` of shared memory.
class Router {
 public:
  TERRACE_DEVICE Router(const RouterLogits& logits, std::byte* shared)
      : logits_(logits),
        keys_(carve<uint32_t>(shared, logits.shared_gate())),
        candidates_(carve<uint64_t>(shared, logits.shared_gate())),
        chosen_(carve<uint64_t>(shared, 32)),
        count_(carve<int>(shared, 1)) {}

  /// `workers` threads, of which this is number `worker`, read the logits, or make some up. They must then synchronise.
  TERRACE_DEVICE void read(int row, int worker, int workers, bool live = true) const {
    TERRACE_KEEP_LOOP
    for (int expert = 4 * worker; expert < logits_.shared_gate(); expert += 4 * workers) {
      const Quad logits = live ? router_logits(logits_, row, expert) : Quad{};
      Words4 keys;
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t key = live ? sort_key(logits.at[i]) : (expert + i) * 0x9e3779b1U;
        keys.at[i] = expert + i < logits_.experts ? greatest(key, 1U) : 0;
      }
      store(keys_ + expert, keys);
    }
    if (worker == 0) *count_ = 0;
  }

  /// By a whole team. No chosen expert is below the `used`th largest of the
  /// lanes' own best, and few others are above it.
  TERRACE_DEVICE uint32_t floor() const {
    uint32_t best = 0;
    TERRACE_KEEP_LOOP
    for (int expert = 4 * lane(); expert < logits_.shared_gate(); expert += 4 * 32) {
      const Words4 keys = load<Words4>(keys_ + expert);
      best = greatest(greatest(best, greatest(keys.at[0], keys.at[1])), greatest(keys.at[2], keys.at[3]));
    }
    int at_least = 0;
    TERRACE_UNROLL
    for (int other = 0; other < 32; ++other) at_least += from_lane(best, other) >= best ? 1 : 0;
    return team_max(at_least >= logits_.used ? best : 0);
  }

  /// Such a floor, by a whole wave. AMD chips find its leading bits by votes, which need no exchange between lanes.
  TERRACE_DEVICE uint32_t wave_floor() const {
#ifdef TERRACE_AMD
    uint32_t best = 0, found = 0;
    for (int expert = thread() % kWaveLanes; expert < logits_.experts; expert += kWaveLanes) {
      best = greatest(best, keys_[expert]);
    }
    TERRACE_KEEP_LOOP
    for (uint32_t bit = 1U << 31; bit >= 1U << 16; bit /= 2) {
      if (__builtin_popcountll(wave_votes(best >= (found | bit))) >= logits_.used) found |= bit;
    }
    return found;
#else
    return floor();
#endif
  }

  /// By the workers, which must then synchronise.
  TERRACE_DEVICE void gather(uint32_t floor, int worker, int workers) const {
    TERRACE_KEEP_LOOP
    for (int expert = worker; expert < logits_.experts; expert += workers) {
      // The lower of two equal experts sorts higher.
      const uint32_t key = keys_[expert];
      if (key >= floor) candidates_[count_up(count_)] = uint64_t{key} << 32 | ~static_cast<uint32_t>(expert);
    }
  }

  /// By one team. Lane i gets the ith choice.
  TERRACE_DEVICE Routed choose() const {
    const int count = *count_;
    TERRACE_KEEP_LOOP
    for (int index = lane(); index < count; index += 32) {
      const uint64_t candidate = candidates_[index];
      int rank = 0;
      TERRACE_KEEP_LOOP
      for (int i = 0; i < count; ++i) rank += candidates_[i] > candidate ? 1 : 0;
      if (rank < logits_.used) chosen_[rank] = candidate;
    }
    team_sync();
    const uint64_t own = chosen_[least(lane(), logits_.used - 1)];
    const float weight = lane() < logits_.used ? fast_exp(logit(own) - logit(chosen_[0])) : 0;
    return {static_cast<int>(~static_cast<uint32_t>(own)), fast_divide(weight, sum(weight))};
  }

 private:
  static TERRACE_DEVICE float logit(uint64_t candidate) {
    return from_sort_key(static_cast<uint32_t>(candidate >> 32));
  }

  const RouterLogits& logits_;
  uint32_t* keys_;
  uint64_t *candidates_, *chosen_;
  int* count_;
};

TERRACE_DEVICE void run(const Choose& task, std::byte* shared) {
  const ExpertBank& bank = task.experts.bank;
  const Router router(task.logits, shared);
  const int row = block_x();
  Choice* choices = task.experts.choices + row * (bank.used + 1);
  if (team() == 0)
    prefetch(reinterpret_cast<const std::byte*>(bank.slots), static_cast<int>(bank.count * sizeof(void*)) & ~15);
  rehearse(true, [&](bool live) {
    if (live) await_inputs();
    router.read(row, thread(), threads(), live);
    const bool shares = thread() == threads() - 1 && live;
    const Quad gate = shares ? router_logits(task.logits, row, task.logits.shared_gate()) : Quad{};
    block_sync();
    router.gather(router.wave_floor(), thread(), threads());
    block_sync();
    if (shares) choices[bank.used] = {task.experts.shared[2].tiles, sigmoid(gate.at[0]), -1};
    if (team() == 0) {
      const Routed routed = router.choose();
      if (live && lane() < bank.used) {
        choices[lane()] = {bank.slots[routed.expert], routed.share, routed.expert};
        count_up(task.uses + routed.expert);
      }
    }
    block_sync();
  });
}

}  // namespace terrace::gpu::kernels
