#pragma once

// The RAM's part of a memory plan.

#include <cstdint>
#include <optional>

namespace terrace {

struct WeightSizes {
  int64_t dense_bytes = 0;  ///< all but the next two
  int64_t expert_bytes = 0;
  int64_t table_bytes = 0;          ///< the token table, which is read where it lies
  int64_t largest_layer_bytes = 0;  ///< or the head, if that is larger
  bool storable = false;            ///< whether the device can take its experts from a store
};

struct RamInputs {
  WeightSizes weights;
  std::optional<int64_t> budget;
  int64_t machine_bytes = 0;     ///< what other programs and control groups leave
  int64_t held_model_bytes = 0;  ///< of files that live in RAM, so that `machine_bytes` already leaves them out
  int64_t buffer_bytes = 0;      ///< a step's, and without a card the state
  int64_t prefix_bytes = 0;

  int cards = 0;             ///< with none, the model runs in RAM
  int64_t tiered_bytes = 0;  ///< the experts of those cards that have only a cache of theirs
  int64_t cache_bytes = 0;   ///< those caches
  bool unified = false;      ///< the cards' memory is RAM too, and the other figures leave it out
};

struct RamPlan {
  int64_t limit_bytes = 0;
  int64_t least_bytes = 0;    ///< the smallest limit that works
  int64_t working_bytes = 0;  ///< the program, its buffers, and without a card the state
  int64_t weight_bytes = 0;   ///< those that steps read from RAM, but for the next
  int64_t store_bytes = 0;    ///< for some of the routed experts, if the others stay on disk
  int64_t prefix_bytes = 0;   ///< what a prefix cache may grow to
  /// Whether the weights fit. If they do not and there is no store, the system reads them from disk as they are needed.
  bool holds_weights = true;
  /// Whether a layer's pages of the files must be given up once it is loaded, to stay within the budget.
  bool releases_pages = false;
  /// Whether the budget has room for a copy of the experts, for a driver that cannot pin them in their files.
  bool may_copy_experts = true;

  int64_t total() const { return working_bytes + prefix_bytes + weight_bytes + store_bytes; }
};

RamPlan plan_ram(const RamInputs& inputs);

}  // namespace terrace
