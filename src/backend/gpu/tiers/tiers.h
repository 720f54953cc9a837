#pragma once

#include <optional>

#include "backend/gpu/tiers/journal.h"
#include "backend/gpu/tiers/listener.h"
#include "backend/gpu/tiers/lookahead.h"
#include "backend/gpu/tiers/streamer.h"
#include "base/stopwatch.h"

namespace terrace::gpu {

/// What a device and its mixtures call when the routed experts are not resident. See ops/tiers.h.
class ExpertTiers {
 public:
  ExpertTiers(Context& context, ops::Tiers options, const Policy& policy, std::shared_ptr<ops::ExpertStore> store);

  /// Returns the layer's number.
  int add_layer(const ExpertBank& bank, const Matrix& router, const ops::MixtureWeights& weights);
  bool empty() const { return layers_.empty(); }

  /// These two go before and after the context's `finish_loading`, which frees memory that the second needs.
  void fill_cache();
  void connect();

  /// With events, the host waits for the device in each layer, which a graph cannot hold.
  bool allows_graphs() const { return !events_; }

  /// Around the launches of a step. `end_step` waits for them.
  void begin_step(const ops::Step& step);
  void end_step(const ops::Step& step);
  /// Whether the step that has begun guesses for a store, which takes other launches.
  bool guesses_for_store() const { return store_ && mailbox_->guesses()->is_guessing(); }

  /// What a decode step's mixture has, once it has chosen its experts from `slots`.
  struct Chosen {
    int rows;
    const float* x;
    kernels::RouterLogits logits;  ///< end with those of `later_routers`, from `first_later_logit` on
    int first_later_logit;
    Choice* choices;
    float* computed;
  };

  const std::byte* const* slots(int layer) const { return cache_->on_device().slots[layer]; }
  /// The routers that this layer must apply after its own. Each has the same type and no more tiles.
  std::vector<Matrix> later_routers(int layer) const;
  static constexpr int kMostLaterRouters = kernels::Foresee::kMostLayers;
  /// After its launches, each choice has a slot or is in `computed`.
  void exchange(int layer, const Chosen& chosen);

  Streamer& streamer() { return *streamer_; }

  int64_t device_bytes() const { return budget_ ? budget_->slots_bytes() + budget_->waves_bytes() : 0; }
  const CacheBudget& budget() const { return *budget_; }
  const ops::TierStatistics& statistics() const { return statistics_; }
  /// Null if RAM has every expert.
  ops::ExpertStore* store() const { return store_.get(); }
  void find_places(int layer, std::span<ops::ExpertPlace> places) const;

 private:
  void dispatch(const kernels::Exchange& exchange, const float* x);
  void resolve(const kernels::Exchange& exchange, const Chosen& chosen);
  /// The layers of `later_routers`.
  std::vector<int> later_layers(int layer) const;
  kernels::LaterLayer describe_later(int layer, int first_logit) const;
  void foresee(int layer, const Chosen& chosen);
  void borrow_idle_memory();
  void measure_both_sides();
  void set_costs(int pool, const kernels::SplitCosts& costs);
  void check_usable() const;
  void begin_store_step(const ops::Step& step);
  void learn_costs(std::span<const LayerLoad> loads);
  void adapt(int prompt_rows);
  void end_decode_step(const ops::Step& step);
  bool uses_link() const { return statistics_.pinned && options_.link_share != 0.0; }

  Context& context_;
  ops::Tiers options_;
  std::shared_ptr<ops::ExpertStore> store_;
  Pinning pinning_;
  bool events_, lends_, looks_ahead_, writes_back_, may_guess_for_store_;
  ExpertLayers layers_;
  ops::TierStatistics statistics_;
  std::optional<CacheBudget> budget_;
  std::optional<ExpertSource> source_;
  std::optional<StoreFeed> feed_;
  std::optional<ExpertSlots> cache_;
  std::optional<Streamer> streamer_;
  std::optional<Journal> journal_;
  std::optional<Lookahead> lookahead_;
  std::shared_ptr<Mailbox> mailbox_;
  std::optional<Listener> listener_;
  std::vector<Split> splits_;               ///< by pool; none if the link's share is fixed
  std::vector<const std::byte**> sources_;  ///< on the device: each layer's `mapped`, or what a store offers
  kernels::Miss* misses_ = nullptr;

  bool in_step_ = false;
  uint32_t ticket_ = 0;
  double step_seconds_ = 0;  ///< of the trunk's last decode step; 0 once the policy has seen it
  Stopwatch step_time_;
};

}  // namespace terrace::gpu
