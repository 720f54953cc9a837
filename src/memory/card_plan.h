#pragma once

// The GPUs' part of a memory plan: the room that each has, and the layers that it gets.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ops/tiers.h"

namespace terrace {

struct Card {
  int64_t free_bytes = 0, total_bytes = 0;  ///< once the driver has started
  bool unified = false;                     ///< whether that memory is the machine's RAM
  int namings = 1;                          ///< a card that is named several times is shared equally
};

/// What the driver holds for this process when it has started. A card cannot tell that from what other programs hold.
int64_t driver_start_bytes(const Card& card);
/// What each naming of the card can have, with its part of that.
int64_t usable_bytes(const Card& card);

struct CardRoom {
  int64_t limit_bytes = 0;
  int64_t cache_limit_bytes = 0;  ///< where an expert cache stops, which may be sooner
  int64_t driver_bytes = 0;
};

/// Shares a budget among the cards by their sizes. `spare_ram` is the most that those with unified memory may take.
std::vector<CardRoom> rooms_of(std::span<const Card> cards, std::optional<int64_t> budget, int64_t spare_ram);

struct VramPlan {
  int64_t limit_bytes = 0;
  int64_t driver_bytes = 0;
  int64_t fixed_bytes = 0;   ///< dense weights, state and working memory
  int64_t expert_bytes = 0;  ///< all routed experts, or their cache
  bool cached = false;
  int64_t host_bytes = 0;      ///< of pinned RAM, for the pages and the residual that the card leaves there
  int64_t least_bytes = 0;     ///< the smallest total that holds this capacity
  int64_t resident_bytes = 0;  ///< the total with every expert resident

  int64_t total() const { return driver_bytes + fixed_bytes + expert_bytes; }
  int64_t all_expert_bytes() const { return resident_bytes - driver_bytes - fixed_bytes; }
  bool fits() const { return total() <= limit_bytes; }

  /// The sum is `cached` if either is.
  VramPlan& operator+=(const VramPlan& other);
};

VramPlan plan_vram(const CardRoom& room, const ops::MemoryNeeds& needs);

/// The card with a model's last layer also has its head and its draft head.
struct LayerSpan {
  int first = 0, end = 0;

  int count() const { return end - first; }
  bool operator==(const LayerSpan&) const = default;
};

/// In proportion to `shares`, but at least one each.
std::vector<LayerSpan> divide_layers(int layers, std::span<const int64_t> shares);

/// Makes every card fit if it can, then gives all the same share of their experts, then fills them equally.
std::vector<LayerSpan> balance_layers(int layers, std::span<const CardRoom> rooms,
                                      const std::function<ops::MemoryNeeds(LayerSpan)>& needs);

}  // namespace terrace
