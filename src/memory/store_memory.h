#pragma once

#include <optional>

#include "memory/store_slots.h"
#include "memory/stored_experts.h"

namespace terrace {

/// The memory behind a store's slots, and the reads that fill them. Its caller chooses the slots, and has the lock.
class StoreMemory {
 public:
  StoreMemory(const StoredExperts& stored, ReadQueue::Method method) : stored_(stored), queue_(method) {}

  /// After the last layer. Every pool gets slots for the same share of its experts.
  std::vector<StoreSlots::PoolShape> allocate(int64_t most_bytes);
  std::span<const std::byte> bytes() const { return memory_.value().bytes(); }

  /// By expert: where each was put last.
  std::span<const ops::FeedForwardWeights> experts(int layer) const { return views_[layer]; }
  /// Where an expert's matrices lie if this slot has it.
  ops::FeedForwardWeights place_in(int slot, ops::ExpertId id) const;
  /// For an expert whose bytes someone else has brought.
  void put(int slot, ops::ExpertId id) { views_[id.layer][id.expert] = place_in(slot, id); }

  /// It starts no later than the next `submit` or `collect`.
  void read(int slot, ops::ExpertId id);
  void submit() { queue_.submit(); }
  bool is_coming(int slot) const { return slots_[slot].parts_left > 0; }
  /// In whole experts, rounded down.
  int experts_under_way() const { return queue_.pending() / kParts; }
  /// Reports each slot whose last part has ended. `error` is empty, or a line for the user.
  void collect(const std::function<void(int slot, const std::string& error)>& ended);
  const ReadQueue& queue() const { return queue_; }

 private:
  static constexpr int kParts = 3;

  struct Slot {
    int64_t offset = 0;
    int parts_left = 0;
    std::string error = {};
  };

  std::array<DiskRead, kParts> reads_into(int slot, ops::ExpertId id) const;

  const StoredExperts& stored_;
  std::optional<ReadMemory> memory_;
  ReadQueue queue_;
  std::vector<Slot> slots_;
  std::vector<std::vector<ops::FeedForwardWeights>> views_;
};

}  // namespace terrace
