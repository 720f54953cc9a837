#include "memory/store_slots.h"

#include <algorithm>
#include <limits>

namespace terrace {

StoreSlots::StoreSlots(std::span<const PoolShape> pools, int experts, int experts_per_token) : homes_(experts, kNone) {
  for (const PoolShape& shape : pools) {
    slots_.insert(slots_.end(), shape.slots, {.pool = static_cast<int>(pools_.size())});
    pools_.emplace_back().window = shape.window;
  }
  ranking_ = {experts, count(), experts_per_token};
  for (int slot = 0; slot < count(); ++slot) list(slot);
}

void StoreSlots::list(int slot) {
  Slot& own = slots_[slot];
  own.rank = own.expert == kNone ? std::numeric_limits<double>::lowest() : ranking_.rank(own.expert);
  list_of(own).emplace(own.rank, slot);
}

void StoreSlots::unlist(int slot) {
  const Slot& own = slots_[slot];
  list_of(own).erase({own.rank, slot});
}

void StoreSlots::hold(int slot) {
  if (slots_[slot].holds++ == 0) unlist(slot);
}

void StoreSlots::release(int slot) {
  if (--slots_[slot].holds == 0) list(slot);
}

int StoreSlots::next_victim(int pool) const {
  return pools_[pool].idle.empty() ? kNone : pools_[pool].idle.begin()->second;
}

int StoreSlots::take(int pool) {
  const int slot = next_victim(pool);
  hold(slot);
  vacate(slot);
  return slot;
}

void StoreSlots::give(int slot, int expert) {
  slots_[slot].expert = expert;
  homes_[expert] = slot;
}

void StoreSlots::vacate(int slot) {
  Slot& own = slots_[slot];
  if (own.expert != kNone) homes_[own.expert] = kNone;
  own.expert = kNone;
}

bool StoreSlots::can_spare(int pool) const {
  const Pool& own = pools_[pool];
  return std::ssize(own.idle) > own.window / 2;
}

void StoreSlots::set_offered(int slot, bool offered) {
  hold(slot);
  slots_[slot].offered = offered;
  untold_.push_back(slots_[slot].expert);
  release(slot);
}

void StoreSlots::offer() {
  for (Pool& pool : pools_) {
    const int reserve = 2 * pool.window;
    const auto withdraw_lowest = [&] { set_offered(pool.offered.begin()->second, false); };
    while (std::ssize(pool.idle) < reserve && !pool.offered.empty()) withdraw_lowest();
    while (!pool.idle.empty()) {
      const auto [rank, slot] = *pool.idle.rbegin();
      if (expert_in(slot) == kNone) break;
      if (std::ssize(pool.idle) <= reserve) {
        if (pool.offered.empty() || pool.offered.begin()->first >= rank) break;
        withdraw_lowest();
      }
      set_offered(slot, true);
    }
  }
}

void StoreSlots::withdraw_offers() {
  for (int slot = 0; slot < count(); ++slot) {
    if (slots_[slot].offered) set_offered(slot, false);
  }
}

void StoreSlots::tell_offers(const std::function<void(int, bool)>& changed) {
  for (const int expert : untold_) changed(expert, homes_[expert] != kNone && slots_[homes_[expert]].offered);
  untold_.clear();
}

void StoreSlots::rerank(int expert, const std::function<void(StoreRanking&)>& change) {
  const int slot = homes_[expert];
  if (slot != kNone) hold(slot);
  change(ranking_);
  if (slot != kNone) release(slot);
}

void StoreSlots::expect_write_backs() {
  ranking_.expect_write_backs();
  review(count());
}

void StoreSlots::review(int slots) {
  for (int i = 0; i < std::min(slots, count()); ++i, reviewed_ = (reviewed_ + 1) % count()) {
    const Slot& own = slots_[reviewed_];
    if (own.holds > 0 || own.expert == kNone || own.rank == ranking_.rank(own.expert)) continue;
    unlist(reviewed_);
    list(reviewed_);
  }
}

}  // namespace terrace
