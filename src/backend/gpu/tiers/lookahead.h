#pragma once

#include "backend/gpu/tiers/layer.h"
#include "backend/gpu/tiers/split.h"

namespace terrace::gpu {

/// Tells whether guessing pays. Wrong guesses cost a step nothing, but take the link from the cache's own copies.
class GuessRecord {
 public:
  /// What a step's layers carried, and wanted of it.
  void add(std::span<const LayerLoad> loads);
  /// Called before each step of the trunk. While guesses are poor, only a few steps try them again.
  bool next_step_guesses();

 private:
  double carried_ = 0, wanted_ = 0;  ///< fading sums
  int64_t steps_ = 0;
};

/// The depot, and the queue on which guesses at each next layer's misses are carried to it. See kernels/lookahead.h.
class Lookahead {
 public:
  Lookahead(Context& context, const ExpertLayers& layers);

  /// Without this call, nothing is ever guessed.
  void connect() { queue_ = runtime_.another_queue(); }

  const kernels::Depot& depot() const { return depot_; }
  /// Whether this layer's rows go through the next layer's router too.
  bool guesses_after(int layer) const { return queue_ && can_guess(layers_, layer, layer + 1); }

  /// Returns whether this step of the trunk guesses.
  bool begin_step() { return guessing_ = queue_ && record_.next_step_guesses(); }
  /// After the step is queued, so that a card that runs one queue after the other loses nothing.
  void start_carriers(uint32_t last_ticket);
  void learn(std::span<const LayerLoad> loads) { record_.add(loads); }

 private:
  Runtime& runtime_;
  const ExpertLayers& layers_;
  kernels::Depot depot_{};
  std::unique_ptr<Runtime> queue_;
  GuessRecord record_;
  bool guessing_ = false;
};

}  // namespace terrace::gpu
