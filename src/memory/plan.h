#pragma once

// Decides where a model's bytes go before any is loaded. A plan depends on its inputs alone.

#include <cstdint>
#include <functional>
#include <optional>

#include "memory/ram_plan.h"
#include "ops/tiers.h"

namespace terrace {

/// The work that memory is reserved for. The plan chooses within each range, as high as it can afford.
struct Workload {
  struct Range {
    int least = 1, most = 1;
  };
  Range context, chunk;     ///< tokens in a request; rows in a prompt step
  int streaming_chunk = 1;  ///< replaces `chunk.most` when every prompt step has to bring experts over the link
  int parallel = 1;
  bool all_logits = false;  ///< every row of a prompt step gets logits
  /// Tokens of all running requests together, which is never less than one context. With 0 the plan chooses.
  int64_t pool_tokens = 0;
  bool prefix_cache = false;
  ops::KvType kv = ops::KvType::f16;
  std::optional<int> resident_tokens = {};  ///< as in `ops::Capacity`; without a value the plan chooses
};

/// What the user allows the whole process.
struct Budgets {
  std::optional<int64_t> vram, ram;
  std::optional<int64_t> prefix_ram = {};  ///< the part of the RAM that a prefix cache gets
};

/// What other programs and control groups leave.
struct Machine {
  struct Card {
    int64_t free_bytes = 0, total_bytes = 0;  ///< once the driver has started
  };
  std::optional<Card> card;  ///< absent if the model runs in RAM
  int64_t ram_bytes = 0;
  int64_t held_model_bytes = 0;  ///< of files that live in RAM, so that `ram_bytes` already leaves them out
};

struct ModelNeeds {
  using Weights = WeightSizes;
  Weights weights;
  /// These grow with each field of the capacity. The first is called only if there is a card.
  std::function<ops::MemoryNeeds(const ops::Capacity&)> on_card;
  std::function<int64_t(const ops::Capacity&)> working_ram;
};

struct PlanInputs {
  Workload workload;
  Budgets budgets;
  Machine machine;
  ModelNeeds model;
};

struct MemoryPlan {
  ops::Capacity capacity;
  int chunk = 0;

  /// All zero without a card.
  struct Vram {
    int64_t limit_bytes = 0;
    int64_t driver_bytes = 0;
    int64_t fixed_bytes = 0;   ///< dense weights, state and working memory
    int64_t expert_bytes = 0;  ///< all routed experts, or their cache
    bool cached = false;
    int64_t host_bytes = 0;      ///< of RAM, for pages that the card leaves there
    int64_t least_bytes = 0;     ///< the smallest total that holds this capacity
    int64_t resident_bytes = 0;  ///< the total with every expert resident

    int64_t total() const { return driver_bytes + fixed_bytes + expert_bytes; }
  } vram;

  RamPlan ram;
};

/// What the driver holds for this process when it has started. A card cannot tell that from what other programs hold.
int64_t driver_start_bytes(const Machine::Card& card);

/// Prefers a long context, then resident experts, then a large chunk, then pages for every request, then a large prefix
/// cache. If nothing fits, fails with what is needed.
MemoryPlan make_plan(const PlanInputs& inputs);

/// The longest context, up to `most`, for which there is a plan; 0 if there is none.
int largest_context(const PlanInputs& inputs, int most);

}  // namespace terrace
