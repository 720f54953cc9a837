#pragma once

#include "backend/gpu/tiers/layer.h"
#include "ops/store.h"

namespace terrace::gpu {

/// Supplies a cache from a store, and keeps the store told of what the cache has. See ops/store.h.
class StoreFeed {
 public:
  /// Allocates the store.
  StoreFeed(Context& context, ExpertLayers& layers, ops::ExpertStore& store);

  /// Brings the first contents to their slots, with no page of the files touched. `home` is null for other experts.
  void upload(const std::function<std::byte*(ops::ExpertId)>& home);
  /// Fills the store, and pins it if the driver agrees.
  void connect(bool may_pin);
  bool pinned() const { return pin_ != nullptr; }

  /// Once it is pinned, before a decode step's launches: lists what the store offers in the device's `sources`, by
  /// layer, expert and part.
  void send_offers(const std::byte** sources);
  /// Between steps: lets the store choose anew which slots it keeps free to give up.
  void renew_offers();
  /// For timings: experts like the layer's, made of whatever bytes the store has.
  ExpertLayer sample_like(const ExpertLayer& layer) const;

  /// If it returns true, the layer's `experts` and `mapped` lead to this expert until `release`.
  bool hold(ops::ExpertId id);
  void release(ops::ExpertId id, bool has_arrived);
  void note_arrival(ops::ExpertId id) { store_.note_fetched(id); }
  void note_eviction(ops::ExpertId id) { store_.set_on_device(id, false); }

  ops::ExpertStore& store() const { return store_; }
  /// Where kernels find the parts of an expert in the store.
  std::array<std::byte*, 3> pinned_parts(const ops::FeedForwardWeights& expert) const;

 private:
  Context& context_;
  ExpertLayers& layers_;
  ops::ExpertStore& store_;
  std::span<const std::byte> memory_;
  Memory pin_, offers_;  ///< the second is laid out as the device's `sources`
  std::vector<int> first_sources_;
  bool offers_changed_ = false;  ///< since they were sent
};

}  // namespace terrace::gpu
