#pragma once

#include "backend/gpu/tiers/budget.h"
#include "backend/gpu/tiers/mover.h"
#include "backend/gpu/tiers/returner.h"

namespace terrace::gpu {

/// The slots, and the tables that say who is in them. It does what the policy says.
class ExpertSlots {
 public:
  struct Tables {
    kernels::HandOff* hand_off;
    kernels::PoolState* pools;
    std::vector<std::byte**> spares;       ///< by pool
    std::vector<const std::byte**> slots;  ///< by layer, then expert; null for a miss
  };

  ExpertSlots(Context& context, const ExpertLayers& layers, const CacheBudget& budget, ops::TierStatistics& statistics);

  /// Allocates the cache's own slots, and queues the policy's first contents with the device's other uploads. With
  /// a `feed`, these and all later ones come from there.
  void fill(ops::CachePolicy& policy, StoreFeed* feed);
  /// Adds slots in memory that is only lent, and is all idle now.
  void borrow(std::span<const std::span<std::byte>> memory);
  /// Uses just those that lie in `idle`. The policy chooses who has to go, wherever they are, and the others move over.
  void keep_within(std::span<const std::span<std::byte>> idle);

  /// See `Mover` for `pause`. Only a feed that is pinned takes anything back.
  void connect(bool pinned, bool writes_back, const uint32_t* pause);
  double measure_link(const ExpertLayer& sample) { return mover().measure_link(sample, pools_[sample.pool].empty); }

  const Tables& on_device() const { return tables_.device; }
  const std::byte* slot(int layer, int expert) const { return tables_.host.slots[layer][expert]; }
  kernels::SplitCosts& costs(int pool) const { return tables_.host.pools[pool].costs; }

  // In the order of a step. The second and third may be left out, and the device runs the step meanwhile.

  void send_tables(const kernels::HandOff& hand_off);
  /// Starts to copy the experts that were admitted before this step.
  void start_copies();
  /// Applies the policy to the steps noted so far. It admits about as many as a decode step of `seconds` can copy, or
  /// for a prompt up to `prompt_rows`. Those that it evicts stay in the device's table until the step has ended.
  void adapt(std::span<const ops::RouterRow> rows, double seconds, int prompt_rows);
  /// Keeps the arrivals, and tells the policy.
  void note(ops::StepKind kind, std::span<const ops::ExpertUse> uses, std::span<const Arrival> arrivals);

 private:
  struct Pool {
    std::vector<std::byte*> lent;
    std::vector<std::byte*> empty;    ///< the first are the step's spares
    std::vector<std::byte*> vacated;  ///< are empty once no step can find them in a table
    int usable = 0;                   ///< slots
    double reserve = 0;               ///< the slots that the policy must leave, if there are enough
    int demand = 0;                   ///< for spare slots, since the last `adapt`
    int waiting = 0;                  ///< experts
  };

  /// The policy holds it if it has a home or is waiting.
  struct Expert {
    std::byte* home = nullptr;  ///< its slot, even while it is on its way there
    bool waiting = false;       ///< for a slot to be copied to
  };

  const std::byte*& entry(ops::ExpertId id) const { return tables_.host.slots[id.layer][id.expert]; }
  /// Fails if the policy made the id up.
  Expert& expert(ops::ExpertId id);
  Pool& pool_of(ops::ExpertId id) { return pools_[layers_[id.layer].pool]; }
  Mover& mover() { return mover_.value(); }
  int reserve(size_t pool) const;
  std::span<const int> room();
  /// Whether a waiting expert could be given to the mover.
  bool send_for(ops::ExpertId id);
  void collect_moves(bool all);
  void empty_vacated();
  void count_demand(std::span<const ops::ExpertUse> uses, std::span<const Arrival> arrivals);
  void set_waiting(ops::ExpertId id, bool waiting);
  void evict(std::span<const ops::ExpertId> evicted);
  /// Between steps, for any number. Their slots are vacated when it returns.
  void evict_now(std::span<const ops::ExpertId> evicted);

  Context& context_;
  const ExpertLayers& layers_;
  const CacheBudget& budget_;
  ops::TierStatistics& statistics_;
  Mirrored<Tables> tables_;
  int32_t* move_counters_;
  ops::CachePolicy* policy_ = nullptr;
  StoreFeed* feed_ = nullptr;
  std::optional<Mover> mover_;
  std::optional<Returner> returner_;
  Memory own_;
  std::vector<Pool> pools_;
  std::vector<std::vector<Expert>> experts_;  ///< by layer
  std::vector<ops::ExpertId> queue_;          ///< those that wait, the best first, and some that no longer do

  std::vector<int> room_, fetched_, missed_;  ///< by pool
  std::vector<ops::ExpertId> arrived_;
};

}  // namespace terrace::gpu
