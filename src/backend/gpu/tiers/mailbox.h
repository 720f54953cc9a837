#pragma once

#include "backend/gpu/tiers/layer.h"
#include "backend/gpu/tiers/split.h"
#include "ops/store.h"

namespace terrace::gpu {

/// The host's end of a decode step's hand-off: the mapped memory that `Dispatch` writes and `Collect` reads. After
/// construction it makes no call to a driver, which could wait for the very kernel that waits for it.
class Mailbox {
 public:
  /// A larger step wants so many experts that the disk has no idle time for guesses.
  static constexpr int kMostGuessingRows = 8;

  /// With a `store`, the host takes its experts from there.
  Mailbox(Runtime& runtime, ExpertLayers layers, int most_rows, std::shared_ptr<ops::HostExperts> host,
          std::shared_ptr<ops::ExpertStore> store = nullptr);

  kernels::Flags* flags() const { return flags_; }
  float* inputs() const { return inputs_; }
  const float* results() const { return results_; }
  kernels::Placement* placements() const { return placements_; }
  /// Before a layer asks: says how a layer's logits, which end with the next layer's from `first_next` on, will lie in
  /// the room that this returns. The store guesses from them.
  float* expect_logits(int layer, const kernels::RouterLogits& logits, int first_next);

  /// Begins a step of the draft head's layers or of the trunk's, and returns its ticket.
  uint32_t begin_step(bool draft, int rows);
  LayerRange range() const { return range_; }
  /// Tells the workers that requests are about to come.
  void rouse() const { host_->compute(layers_.front().experts, {}, nullptr, nullptr); }
  /// The latest layer of this step that asked, or a number below the step's layers. The last layer always asks, and
  /// the others only if they have work for the host.
  int requested_layer() const;
  void serve(int layer);
  /// Lets the device run to the end of a step that has failed.
  void release() const { answer(range_.end - 1); }
  bool device_gave_up() const;
  /// What `serve` took for a layer of this step.
  double seconds(int layer) const { return seconds_[layer]; }

  /// Times the host on a few of a layer's experts at once, as a step brings them.
  HostSpeed measure_host(int layer);

 private:
  struct NextLogits {
    int planes = 0, pitch = 0, first = 0;
  };

  void answer(int layer) const;
  void guess_after(int layer);
  void compute_from_store(int layer);

  ExpertLayers layers_;
  std::shared_ptr<ops::HostExperts> host_;
  std::shared_ptr<ops::ExpertStore> store_;
  int most_rows_, most_pairs_;
  Memory mapped_;
  kernels::Flags* flags_ = nullptr;
  float *inputs_ = nullptr, *results_ = nullptr, *logits_ = nullptr;
  kernels::Placement* placements_ = nullptr;

  uint32_t ticket_ = 1;
  int rows_ = 0;
  LayerRange range_;
  std::vector<ops::HostJob> jobs_, group_jobs_;
  std::vector<int32_t> wanted_;
  std::vector<NextLogits> next_logits_;  ///< by layer
  std::vector<float> summed_logits_;
  std::vector<double> seconds_;  ///< by layer
};

}  // namespace terrace::gpu
