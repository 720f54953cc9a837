#include "memory/store_memory.h"

#include <algorithm>
#include <utility>

namespace terrace {
namespace {

/// A prompt reads this far ahead, which keeps a fast disk busy through a layer's other work.
constexpr int64_t kWindowBytes = int64_t{512} << 20, kMostWindowExperts = 512;

}  // namespace

std::vector<StoreSlots::PoolShape> StoreMemory::allocate(int64_t most_bytes) {
  int64_t unplaced = 0, bytes = 0;
  for (const auto& [slot_bytes, experts] : stored_.pools()) unplaced += slot_bytes * experts;
  std::vector<StoreSlots::PoolShape> shapes;
  for (const auto& [slot_bytes, experts] : stored_.pools()) {
    const double share = static_cast<double>(most_bytes - bytes) / static_cast<double>(unplaced);
    const int slots = std::max(static_cast<int>(std::min(share, 1.0) * experts), StoreSlots::kLeastSlots);
    // A prompt holds two windows, and must leave the half that replies use most.
    const auto window = static_cast<int>(std::min(kWindowBytes / slot_bytes, kMostWindowExperts));
    shapes.push_back({slots, std::max(std::min(window, slots / 4), 2)});
    for (int i = 0; i < slots; ++i) slots_.push_back({.offset = std::exchange(bytes, bytes + slot_bytes)});
    unplaced -= slot_bytes * experts;
  }
  for (const StoredExperts::Layer& layer : stored_.layers()) views_.push_back(layer.mapped);
  memory_.emplace(bytes);
  return shapes;
}

auto StoreMemory::reads_into(int slot, ops::ExpertId id) const -> std::array<DiskRead, kParts> {
  return stored_.reads(id, &memory_.value().bytes()[slots_[slot].offset], slot);
}

ops::FeedForwardWeights StoreMemory::place_in(int slot, ops::ExpertId id) const {
  const auto [gate, up, down] = reads_into(slot, id);
  ops::FeedForwardWeights expert = stored_.layers()[id.layer].mapped[id.expert];
  expert.gate.data = gate.data();
  expert.up.data = up.data();
  expert.down.data = down.data();
  return expert;
}

void StoreMemory::read(int slot, ops::ExpertId id) {
  slots_[slot] = {slots_[slot].offset, kParts};
  for (const DiskRead& part : reads_into(slot, id)) queue_.add(part);
  put(slot, id);
}

void StoreMemory::collect(const std::function<void(int, const std::string&)>& ended) {
  queue_.collect([&](const DiskRead& part, const std::string& error) {
    Slot& slot = slots_[part.tag];
    if (!error.empty()) slot.error = error;
    if (--slot.parts_left == 0) ended(static_cast<int>(part.tag), slot.error);
  });
}

}  // namespace terrace
