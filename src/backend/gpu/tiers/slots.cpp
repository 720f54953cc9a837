#include "backend/gpu/tiers/slots.h"

#include "base/error.h"

namespace terrace::gpu {
namespace {

/// The policy learns of a step's arrivals only during the next, so a pool needs slots for those of two steps. It keeps
/// this many times what a step needed, and slowly fewer after that.
constexpr double kReserveMargin = 2.25, kReserveDecay = 0.95;
/// At first it keeps one for so many of a row's choices, and never more than one in so many of its slots.
constexpr int kChoicesPerReserve = 2, kSlotsPerReserve = 4;

bool lies_in(std::span<const std::byte> memory, const std::byte* slot, int64_t bytes) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(slot) - reinterpret_cast<uintptr_t>(memory.data());
  return offset < memory.size() && offset + bytes <= memory.size();
}

}  // namespace

ExpertSlots::ExpertSlots(Context& context, const ExpertLayers& layers, const CacheBudget& budget,
                         ops::TierStatistics& statistics)
    : context_(context),
      layers_(layers),
      budget_(budget),
      statistics_(statistics),
      tables_(context,
              [&](Workspace& memory) {
                Tables tables{memory.take<kernels::HandOff>(1, 1),
                              memory.take<kernels::PoolState>(std::ssize(budget.pools), 1)};
                for (const auto& pool : budget.pools)
                  tables.spares.push_back(memory.take<std::byte*>(pool.most_spares, 1));
                for (const auto& layer : layers)
                  tables.slots.push_back(memory.take<const std::byte*>(layer.bank.count, 1));
                return tables;
              }),
      move_counters_(context.storage().allocate<int32_t>(Mover::kMostJobs)) {}

ExpertSlots::Expert& ExpertSlots::expert(ops::ExpertId id) {
  if (id.layer < 0 || id.layer >= std::ssize(layers_) || id.expert < 0 || id.expert >= layers_[id.layer].bank.count) {
    fail("the cache policy named expert {} of layer {}, which does not exist", id.expert, id.layer);
  }
  return experts_[id.layer][id.expert];
}

void ExpertSlots::fill(ops::CachePolicy& policy, StoreFeed* feed) {
  policy_ = &policy;
  feed_ = feed;
  own_ = context_.runtime().allocate(budget_.slots_bytes());
  std::byte* next = own_.get();
  for (const CacheBudget::Pool& planned : budget_.pools) {
    Pool& pool = pools_.emplace_back(
        Pool{.usable = planned.slots, .reserve = static_cast<double>(planned.choices) / kChoicesPerReserve});
    for (int i = 0; i < planned.slots; ++i, next += planned.slot_bytes) pool.empty.push_back(next);
    statistics_.slots += planned.slots;
    statistics_.experts += planned.experts;
  }

  ops::CacheShape shape;
  for (const ExpertLayer& layer : layers_) {
    shape.layers.push_back({layer.bank.count, layer.pool});
    experts_.emplace_back(layer.bank.count);
  }
  std::ranges::copy(room(), std::back_inserter(shape.room));
  for (const ops::ExpertId id : policy.start(shape)) {
    if (expert(id).home != nullptr || pool_of(id).empty.size() < 2) {
      fail("the cache policy's first contents do not fit the slots");
    }
    std::byte* slot = pool_of(id).empty.back();
    pool_of(id).empty.pop_back();
    entry(id) = expert(id).home = slot;
    const ExpertLayer& layer = layers_[id.layer];
    for (int part = 0; feed_ == nullptr && part < 3; ++part)
      context_.storage().upload(layer.parts(id.expert)[part], slot + layer.offsets()[part]);
  }
  if (feed_ != nullptr) feed_->upload([&](ops::ExpertId id) { return expert(id).home; });
}

void ExpertSlots::connect(bool pinned, bool writes_back, const uint32_t* pause) {
  mover_.emplace(context_.runtime(), layers_, pinned, pause, move_counters_);
  if (feed_ != nullptr && pinned && writes_back) returner_.emplace(context_.runtime(), layers_, *feed_);
}

void ExpertSlots::borrow(std::span<const std::span<std::byte>> memory) {
  std::vector<std::vector<std::byte*>> slots = budget_.cut(memory);
  for (size_t p = 0; p < pools_.size(); ++p) {
    statistics_.slots += std::ssize(slots[p]);
    statistics_.lent_slots += std::ssize(slots[p]);
    pools_[p].lent = std::move(slots[p]);
  }
  keep_within(memory);
}

void ExpertSlots::keep_within(std::span<const std::span<std::byte>> idle) {
  const std::span own(own_.get(), budget_.slots_bytes());
  const auto is_usable = [&](const std::byte* slot, size_t p) {
    const auto holds = [&](std::span<std::byte> memory) { return lies_in(memory, slot, budget_.pools[p].slot_bytes); };
    return holds(own) || std::ranges::any_of(idle, holds);
  };

  // Idle memory only grows or only shrinks. In the first case the slots that were not usable before are empty.
  bool shrinks = false;
  for (size_t p = 0; p < pools_.size(); ++p) {
    Pool& pool = pools_[p];
    const auto before = pool.lent.begin() + (pool.usable - budget_.pools[p].slots);
    const auto usable = [&](const std::byte* slot) { return is_usable(slot, p); };
    const auto kept = std::partition(pool.lent.begin(), before, usable);
    const auto gained = std::partition(before, pool.lent.end(), usable);
    pool.empty.insert(pool.empty.end(), before, gained);
    pool.usable += static_cast<int>((gained - before) - (before - kept));
    shrinks = shrinks || kept != before;
  }
  if (!shrinks) return;

  collect_moves(true);
  evict_now(policy_->shrink(room()).evicted);
  empty_vacated();
  for (size_t p = 0; p < pools_.size(); ++p) {
    std::erase_if(pools_[p].empty, [&](const std::byte* slot) { return !is_usable(slot, p); });
  }
  for (int l = 0; l < std::ssize(layers_); ++l) {
    const ExpertLayer& layer = layers_[l];
    std::vector<std::byte*>& empty = pools_[layer.pool].empty;
    for (ops::ExpertId id{l, 0}; id.expert < layer.bank.count; ++id.expert) {
      if (entry(id) == nullptr || is_usable(entry(id), layer.pool)) continue;
      if (empty.empty()) fail("the cache policy keeps more experts than there are slots");
      context_.runtime().copy(empty.back(), entry(id), layer.slot_bytes());
      entry(id) = expert(id).home = empty.back();
      empty.pop_back();
      statistics_.rescued_bytes += layer.slot_bytes();
    }
  }
  // Other queues are about to write where these came from.
  context_.runtime().finish();
}

int ExpertSlots::reserve(size_t pool) const {
  const int most = std::min(pools_[pool].usable / kSlotsPerReserve, budget_.pools[pool].most_spares);
  return std::max(std::min(static_cast<int>(pools_[pool].reserve), most), 1);
}

std::span<const int> ExpertSlots::room() {
  room_.clear();
  for (size_t p = 0; p < pools_.size(); ++p) {
    room_.push_back(std::min(pools_[p].usable - reserve(p), budget_.pools[p].experts));
  }
  return room_;
}

void ExpertSlots::collect_moves(bool all) {
  mover().collect(all, [&](const Mover::Job& job) {
    const bool stays = expert(job.id).home == job.slot;
    if (stays) {
      entry(job.id) = job.slot;
    } else {
      pool_of(job.id).vacated.push_back(job.slot);
    }
    if (feed_ != nullptr) feed_->release(job.id, stays);
  });
  if (!returner_) return;
  returner_->collect(all, [&](ops::ExpertId id, std::byte* slot) {
    pool_of(id).vacated.push_back(slot);
    statistics_.written_back_bytes += layers_[id.layer].slot_bytes();
  });
}

void ExpertSlots::empty_vacated() {
  for (Pool& pool : pools_) {
    pool.empty.insert(pool.empty.end(), pool.vacated.begin(), pool.vacated.end());
    pool.vacated.clear();
  }
}

void ExpertSlots::send_tables(const kernels::HandOff& hand_off) {
  // These tables may overwrite the entry of a move that is just ending, which costs at most a miss.
  collect_moves(false);
  empty_vacated();
  *tables_.host.hand_off = hand_off;
  for (size_t p = 0; p < pools_.size(); ++p) {
    const Pool& pool = pools_[p];
    const auto empty = static_cast<int>(pool.empty.size());
    const int spares =
        std::min({std::max(empty - pool.waiting, ceil_div(reserve(p), 2)), empty, budget_.pools[p].most_spares});
    std::copy_n(pool.empty.begin(), spares, tables_.host.spares[p]);
    tables_.host.pools[p].spares = spares;
  }
  tables_.send();
}

bool ExpertSlots::send_for(ops::ExpertId id) {
  std::vector<std::byte*>& empty = pool_of(id).empty;
  if (mover().room() == 0 || std::ssize(empty) <= tables_.host.pools[layers_[id.layer].pool].spares) return false;
  if (feed_ != nullptr && !feed_->hold(id)) return false;
  // Only a mapped file can fail here, not a feed's store, and the file's watch then fails the step.
  if (!mover().add({id, empty.back(), tables_.device.slots[id.layer] + id.expert})) return false;
  set_waiting(id, false);
  expert(id).home = empty.back();
  empty.pop_back();
  statistics_.copied_bytes += layers_[id.layer].slot_bytes();
  return true;
}

void ExpertSlots::start_copies() {
  size_t left = 0;
  for (const ops::ExpertId id : queue_) {
    if (expert(id).waiting && !send_for(id)) queue_[left++] = id;
  }
  queue_.resize(left);
  mover().start();
}

void ExpertSlots::adapt(std::span<const ops::RouterRow> rows, double seconds, int prompt_rows) {
  for (Pool& pool : pools_) {
    const double kept = prompt_rows > 0 ? pool.reserve : kReserveDecay * pool.reserve;
    pool.reserve = std::max(kept, kReserveMargin * std::exchange(pool.demand, 0));
  }
  const int wanted = prompt_rows > 0 ? std::min(prompt_rows, mover().most_jobs()) : mover().pace(seconds);
  const int most_copies = std::max(wanted - static_cast<int>(queue_.size()), 0);
  const ops::CacheChanges& changes = policy_->adapt(rows, most_copies, room());
  evict(changes.evicted);
  if (std::ssize(changes.admitted) > most_copies) fail("the cache policy asked for more than {} copies", most_copies);
  for (const ops::ExpertId id : changes.admitted) {
    if (expert(id).home != nullptr || expert(id).waiting) fail("the cache policy admitted an expert that it holds");
    set_waiting(queue_.emplace_back(id), true);
  }
  statistics_.admitted += std::ssize(changes.admitted);
}

void ExpertSlots::note(ops::StepKind kind, std::span<const ops::ExpertUse> uses, std::span<const Arrival> arrivals) {
  if (kind != ops::StepKind::prompt) count_demand(uses, arrivals);
  arrived_.clear();
  for (const auto& [id, spare] : arrivals) {
    if (feed_ != nullptr) feed_->note_arrival(id);
    if (entry(id) != nullptr) continue;
    Expert& own = experts_[id.layer][id.expert];
    if (own.home == nullptr && !own.waiting) arrived_.push_back(id);
    set_waiting(id, false);
    // A copy that is on its way gives up its slot when it ends.
    entry(id) = own.home = std::exchange(pool_of(id).empty[spare], nullptr);
  }
  for (Pool& pool : pools_) std::erase(pool.empty, nullptr);
  statistics_.admitted += std::ssize(arrived_);
  policy_->note({kind, uses, arrived_});
}

void ExpertSlots::count_demand(std::span<const ops::ExpertUse> uses, std::span<const Arrival> arrivals) {
  fetched_.assign(pools_.size(), 0);
  missed_.assign(pools_.size(), 0);
  for (const Arrival& arrival : arrivals) ++fetched_[layers_[arrival.id.layer].pool];
  for (const ops::ExpertUse& use : uses) missed_[layers_[use.id.layer].pool] += entry(use.id) == nullptr ? 1 : 0;
  for (size_t p = 0; p < pools_.size(); ++p) {
    // A step that ran out might have fetched any of its misses.
    const bool ran_out = fetched_[p] == tables_.host.pools[p].spares && missed_[p] > fetched_[p];
    statistics_.spare_shortages += ran_out ? 1 : 0;
    pools_[p].demand += ran_out ? missed_[p] : fetched_[p];
  }
}

void ExpertSlots::set_waiting(ops::ExpertId id, bool waiting) {
  if (std::exchange(expert(id).waiting, waiting) != waiting) pool_of(id).waiting += waiting ? 1 : -1;
}

void ExpertSlots::evict(std::span<const ops::ExpertId> evicted) {
  for (const ops::ExpertId id : evicted) {
    if (expert(id).home == nullptr && !expert(id).waiting) fail("the cache policy evicted an expert that it lacks");
    set_waiting(id, false);
    if (feed_ != nullptr) feed_->note_eviction(id);
    std::byte* slot = expert(id).home;
    if (entry(id) != nullptr && !(returner_ && returner_->add(id, slot))) pool_of(id).vacated.push_back(slot);
    entry(id) = expert(id).home = nullptr;
  }
  if (returner_) returner_->start();
}

void ExpertSlots::evict_now(std::span<const ops::ExpertId> evicted) {
  for (size_t done = 0; done < evicted.size(); done += Returner::kMostJobs) {
    if (returner_) feed_->renew_offers();
    evict(evicted.subspan(done, std::min<size_t>(Returner::kMostJobs, evicted.size() - done)));
    collect_moves(true);
  }
}

}  // namespace terrace::gpu
