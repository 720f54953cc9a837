#pragma once

#include "backend/gpu/tiers/layer.h"
#include "backend/gpu/tiers/split.h"
#include "backend/gpu/tiers/store_guesses.h"

namespace terrace::gpu {

/// The host's end of a decode step's hand-off: the mapped memory that `Dispatch` writes and `Collect` reads. After
/// construction it makes no call to a driver, which could wait for the very kernel that waits for it.
class Mailbox {
 public:
  /// With a `store`, the host takes its experts from there.
  Mailbox(Runtime& runtime, ExpertLayers layers, int most_rows, std::shared_ptr<ops::HostExperts> host,
          std::shared_ptr<ops::ExpertStore> store = nullptr);

  kernels::Flags* flags() const { return flags_; }
  float* inputs() const { return inputs_; }
  const float* results() const { return results_; }
  kernels::Placement* placements() const { return placements_; }
  /// Null without a store.
  StoreGuesses* guesses() { return guesses_ ? &*guesses_ : nullptr; }

  /// Begins a step of the draft head's layers or of the trunk's, and returns its ticket.
  uint32_t begin_step(bool draft, int rows);
  LayerRange range() const { return range_; }
  /// Tells the workers that requests are about to come.
  void rouse() const { host_->compute(layers_.front().experts, {}, nullptr, nullptr); }
  /// The latest layer of this step that asked, or a number below the step's layers. The last layer always asks, and
  /// the others only if they have work for the host.
  int requested_layer() const;
  void serve(int layer);
  /// Between requests: keeps the disk busy with what the device has guessed.
  void tend();
  /// Lets the device run to the end of a step that has failed.
  void release() const { answer(range_.end - 1); }
  bool device_gave_up() const;
  /// What `serve` took for a layer of this step, without waiting for the disk.
  double seconds(int layer) const { return seconds_[layer]; }

  /// Times the host on a few of these experts at once, as a step brings them.
  HostSpeed measure_host(const ExpertLayer& sample);

 private:
  void answer(int layer) const;
  void compute(int layer, std::span<const ops::FeedForwardWeights> experts, std::span<const ops::HostJob> jobs);
  void compute_from_store(int layer);

  ExpertLayers layers_;
  std::shared_ptr<ops::HostExperts> host_;
  std::shared_ptr<ops::ExpertStore> store_;
  std::optional<StoreGuesses> guesses_;
  int most_rows_, most_pairs_;
  Memory mapped_;
  kernels::Flags* flags_ = nullptr;
  float *inputs_ = nullptr, *results_ = nullptr;
  kernels::Placement* placements_ = nullptr;

  uint32_t ticket_ = 1;
  int rows_ = 0;
  LayerRange range_;
  std::vector<ops::HostJob> jobs_, group_jobs_;
  std::vector<int32_t> wanted_;
  std::vector<double> seconds_;  ///< by layer
};

}  // namespace terrace::gpu
