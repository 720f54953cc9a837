#pragma once

// Decides where a model's bytes go before any is loaded. A plan depends on its inputs alone.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "memory/card_plan.h"
#include "memory/ram_plan.h"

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
  std::vector<int64_t> layer_shares = {};   ///< by card; with none the plan balances them
};

/// What the user allows the whole process.
struct Budgets {
  std::optional<int64_t> vram, ram;
  std::optional<int64_t> prefix_ram = {};  ///< the part of the RAM that a prefix cache gets
};

/// What other programs and control groups leave.
struct Machine {
  std::vector<Card> cards;  ///< none if the model runs in RAM
  int64_t ram_bytes = 0;
  int64_t held_model_bytes = 0;  ///< of files that live in RAM, so that `ram_bytes` already leaves them out
};

struct ModelNeeds {
  WeightSizes weights;
  /// These grow with each field of the capacity. The first is called only for cards.
  std::function<ops::MemoryNeeds(const ops::Capacity&, LayerSpan)> on_card;
  std::function<int64_t(const ops::Capacity&)> working_ram;
  int layers = 1;
  int resident_tokens = 0;  ///< what to keep on a card if pages move to RAM; 0 if they cannot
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

  VramPlan vram;  ///< of all cards together
  RamPlan ram;

  struct Part {
    LayerSpan layers;
    VramPlan vram;
  };
  std::vector<Part> cards = {};
};

/// Prefers a long context, then resident experts, then room for an expert cache, then a large chunk, then pages for
/// every request, then a large prefix cache. If nothing fits, fails with what is needed.
MemoryPlan make_plan(const PlanInputs& inputs);

/// Whether there is a plan with the longest context and all experts resident.
bool is_at_ease(const PlanInputs& inputs);
/// Whether the plan keeps keys and values in RAM.
bool moves_pages_to_ram(const PlanInputs& inputs);
/// Whether the first has a plan with a longer context than the other's, or else with more experts on its cards.
bool holds_more(const PlanInputs& inputs, const PlanInputs& other);

/// The longest context, up to `most`, for which there is a plan; 0 if there is none.
int largest_context(const PlanInputs& inputs, int most);

}  // namespace terrace
