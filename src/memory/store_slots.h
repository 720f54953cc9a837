#pragma once

#include <functional>
#include <set>
#include <span>
#include <vector>

#include "memory/store_ranking.h"

namespace terrace {

/// A store's books: which expert each slot has, who is using it, and which may be given up next. Slots and experts are
/// numbers here, and experts of one size share a pool.
class StoreSlots {
 public:
  static constexpr int kNone = -1;
  static constexpr int kLeastSlots = 4;

  struct PoolShape {
    int slots = 0;
    int window = 0;  ///< how many reads are worth having under way: from 2 to half of the slots
  };

  StoreSlots() = default;
  /// The pools' slots are numbered in turn.
  StoreSlots(std::span<const PoolShape> pools, int experts, int experts_per_token);

  int count() const { return static_cast<int>(slots_.size()); }
  int window(int pool) const { return pools_[pool].window; }
  int slot_of(int expert) const { return homes_[expert]; }
  int expert_in(int slot) const { return slots_[slot].expert; }

  /// The slot that `take` would give, or `kNone`.
  int next_victim(int pool) const;
  /// Empties it, with one hold.
  int take(int pool);
  /// For a slot that is held and empty, and an expert that has none.
  void give(int slot, int expert);
  /// Whether work that can wait may hold one more, and still leave enough for what a step needs.
  bool can_spare(int pool) const;

  void hold(int slot);
  void release(int slot);
  /// For a slot that is held, and whose expert could not be read.
  void vacate(int slot);

  /// An offered slot is no victim. This offers all that have an expert, but for two windows of the lowest ranks.
  void offer();
  void withdraw_offers();
  /// Calls `changed` for the experts whose slots have been offered or withdrawn since the last call.
  void tell_offers(const std::function<void(int expert, bool is_offered)>& changed);

  /// All changes to the ranking go through here.
  void rerank(int expert, const std::function<void(StoreRanking&)>& change);
  void expect_write_backs();
  const StoreRanking& ranking() const { return ranking_; }
  /// Looks at the next so many slots, for experts that have settled on the device.
  void review(int slots);

 private:
  struct Slot {
    int pool = 0, expert = kNone, holds = 0;
    double rank = 0;  ///< under which it is listed, while it has no holds
    bool offered = false;
  };

  using Ranks = std::set<std::pair<double, int>>;

  struct Pool {
    Ranks idle, offered;  ///< the slots without holds
    int window = 0;
  };

  Ranks& list_of(const Slot& slot) { return slot.offered ? pools_[slot.pool].offered : pools_[slot.pool].idle; }
  void list(int slot);
  void unlist(int slot);
  void set_offered(int slot, bool offered);

  StoreRanking ranking_;
  std::vector<Slot> slots_;
  std::vector<Pool> pools_;
  std::vector<int> homes_;   ///< by expert
  std::vector<int> untold_;  ///< experts
  int reviewed_ = 0;
};

}  // namespace terrace
