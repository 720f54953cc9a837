#pragma once

#include "backend/gpu/tiers/layer.h"
#include "ops/store.h"

namespace terrace::gpu {

/// Passes the guesses that `Foresee` posts on to a store. The device never waits for that.
class StoreGuesses {
 public:
  /// A larger step wants so many experts that the disk has no idle time for guesses.
  static constexpr int kMostRows = 8;

  StoreGuesses(Runtime& runtime, const ExpertLayers& layers, ops::ExpertStore& store);

  /// The layers whose routers this one applies, the nearest first.
  std::span<const int> layers_after(int layer) const { return later_[layer]; }
  uint32_t* room(int layer) const;

  /// The last step has ended.
  void begin_step(bool guesses);
  bool is_guessing() const { return guessing_; }
  /// Hands over what has come.
  void deliver();

 private:
  /// Whether all of a layer's guesses have been posted.
  bool has_posted(int layer) const;

  ops::ExpertStore& store_;
  std::vector<std::vector<int>> later_;  ///< by layer
  Memory mapped_;
  bool guessing_ = false;
  int next_layer_ = 0;  ///< to be delivered
  std::vector<ops::ExpertGuess> guesses_;
};

}  // namespace terrace::gpu
