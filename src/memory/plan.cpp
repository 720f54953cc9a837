#include "memory/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "memory/page_pool.h"

namespace terrace {
namespace {

constexpr int64_t kMiB = 1 << 20;

/// A card that works in RAM leaves this much to the rest of the system.
constexpr int64_t kLeftByUnifiedBytes = 1024 * kMiB;
/// And, if it cannot have all that it wants, one part in this many for a prefix cache.
constexpr int kUnifiedPrefixShare = 16;

/// Pages move to RAM if they would take more than one part in this many of the memory that could hold experts.
constexpr int kPagedShare = 3;

/// A larger chunk must leave one part in this many of the memory that could hold experts. They get the rest back
/// whenever no prompt that long is running.
constexpr int kKeptShare = 4;
/// The pages beyond one context may take one part in this many of that memory.
constexpr int kPoolShare = 8;

constexpr Workload::Range kPrefixMebibytes{16, 8192};
/// Where the weights lack RAM already, a prefix cache still gets one part in this many.
constexpr int kScarcePrefixShare = 16;

/// Guesses fill a decode step up to this many rows.
constexpr int kMostGuessingRows = 32;

int64_t mebibytes_needed(int64_t bytes) { return ceil_div(bytes, kMiB); }

/// From the most down to the least.
std::vector<int> halvings(Workload::Range range) {
  std::vector<int> values;
  for (int value = range.most; value > range.least; value /= 2) values.push_back(value);
  values.push_back(std::min(range.least, range.most));
  return values;
}

/// What the plan chooses.
struct Sizes {
  int context = 0, chunk = 0, pages = 0;
  int64_t prefix_bytes = 0;
};

Sizes sizes_of(const MemoryPlan& plan) {
  return {plan.capacity.context, plan.chunk, plan.capacity.pages, plan.ram.prefix_bytes};
}

ops::Capacity capacity_for(const Workload& workload, const Sizes& sizes, int resident_tokens) {
  const int decode_rows = std::max(workload.parallel, std::min(workload.parallel * ops::kMaxWindow, kMostGuessingRows));
  const int rows = std::max(sizes.chunk, decode_rows);
  return {.sequences = workload.parallel,
          .context = sizes.context,
          .pages = sizes.pages,
          .rows = rows,
          .outputs = workload.all_logits ? rows : decode_rows,
          .kv = workload.kv,
          .resident_tokens = resident_tokens};
}

auto overfull_card(const MemoryPlan& plan) {
  return std::ranges::find_if(plan.cards, [](const MemoryPlan::Part& card) { return !card.vram.fits(); });
}

int count_cached(const MemoryPlan& plan) {
  return static_cast<int>(std::ranges::count_if(plan.cards, [](const auto& card) { return card.vram.cached; }));
}

/// What a card's experts take in the files, which on a card they may exceed a little.
int64_t stored_expert_bytes(const MemoryPlan& plan, const VramPlan& card, const WeightSizes& weights) {
  const double share = static_cast<double>(card.all_expert_bytes()) / static_cast<double>(plan.vram.all_expert_bytes());
  return std::llround(share * static_cast<double>(weights.expert_bytes));
}

/// Plans with one choice of `ops::Capacity::resident_tokens`.
class Planner {
 public:
  Planner(const PlanInputs& inputs, int resident_tokens) : in_(inputs), resident_tokens_(resident_tokens) {}

  std::optional<MemoryPlan> best(int context) const {
    const Workload::Range chunk = in_.workload.chunk;
    MemoryPlan smallest = leanest(context);
    // No chunk is worth sending experts to the disk.
    const auto suits = [&](const MemoryPlan& plan) {
      return fits(plan) && (plan.ram.store_bytes == 0 || smallest.ram.store_bytes > 0);
    };
    for (const int rows : halvings({chunk.least, std::min(chunk.most, context)})) {
      if (MemoryPlan plan = lay_out(context, rows); !plan.vram.cached && suits(plan)) return plan;
    }
    if (!fits(smallest)) return std::nullopt;
    for (const int rows : halvings({chunk.least, std::min(in_.workload.streaming_chunk, context)})) {
      MemoryPlan plan = lay_out(context, rows);
      if (suits(plan) && plan.vram.expert_bytes >= smallest.vram.expert_bytes / kKeptShare) return plan;
    }
    return smallest;
  }

  /// Takes pages for a context for each request, or for as many as the memory can spare.
  MemoryPlan with_pool(const MemoryPlan& base) const {
    if (in_.workload.pool_tokens > 0) return base;
    Sizes sizes = sizes_of(base);
    const int64_t most_taken = leanest(sizes.context).vram.expert_bytes / kPoolShare;
    for (const int contexts : halvings({1, in_.workload.parallel})) {
      if (contexts == 1) break;
      sizes.pages = contexts * base.capacity.pages;
      MemoryPlan plan = lay_out(sizes);
      const int64_t taken = base.vram.expert_bytes - plan.vram.expert_bytes;
      const bool keeps_store = base.ram.store_bytes - plan.ram.store_bytes <= base.ram.store_bytes / kPoolShare;
      if (fits(plan) && is_as_fast(plan, base) && taken <= most_taken && keeps_store) return plan;
    }
    return base;
  }

  /// Takes up to half of the RAM that is left.
  MemoryPlan with_prefix_cache(const MemoryPlan& base) const {
    if (!in_.workload.prefix_cache || in_.budgets.prefix_ram) return base;
    const auto with = [&](int64_t bytes) {
      MemoryPlan plan = base;
      plan.ram = lay_out_ram(plan, bytes);
      return plan;
    };
    for (const int mebibytes : halvings(kPrefixMebibytes)) {
      const int64_t bytes = mebibytes * kMiB;
      if (!base.ram.holds_weights && bytes > base.ram.limit_bytes / kScarcePrefixShare) continue;
      if (const MemoryPlan doubled = with(2 * bytes); fits(doubled) && is_as_fast(doubled, base)) return with(bytes);
    }
    return base;
  }

  MemoryPlan leanest(int context) const { return lay_out(context, std::min(in_.workload.chunk.least, context)); }

  static bool fits(const MemoryPlan& plan) {
    return overfull_card(plan) == plan.cards.end() && plan.ram.least_bytes <= plan.ram.limit_bytes;
  }

  int largest_context(int most) const {
    const auto context_of = [&](int pages) { return std::min(pages * ops::kPageTokens, most); };
    if (fits(leanest(most))) return most;
    int fitting = 0, too_many = pages_for(most);
    while (too_many - fitting > 1) {
      const int pages = (fitting + too_many) / 2;
      (fits(leanest(context_of(pages))) ? fitting : too_many) = pages;
    }
    return context_of(fitting);
  }

 private:
  static bool is_as_fast(const MemoryPlan& plan, const MemoryPlan& base) {
    return count_cached(plan) == count_cached(base) && plan.ram.holds_weights == base.ram.holds_weights &&
           (!plan.vram.cached || plan.ram.may_copy_experts == base.ram.may_copy_experts);
  }

  /// With no more pages and prefix cache than were asked for.
  MemoryPlan lay_out(int context, int chunk) const {
    const int64_t asked = ceil_div<int64_t>(in_.workload.pool_tokens, ops::kPageTokens), each = pages_for(context);
    return lay_out({context, chunk, static_cast<int>(std::clamp(asked, each, in_.workload.parallel * each)),
                    in_.workload.prefix_cache ? in_.budgets.prefix_ram.value_or(0) : 0});
  }

  MemoryPlan lay_out(const Sizes& sizes) const {
    MemoryPlan plan{
        .capacity = capacity_for(in_.workload, sizes, resident_tokens_), .chunk = sizes.chunk, .vram = {}, .ram = {}};
    std::vector<ops::MemoryNeeds> needs;
    for (const LayerSpan layers : spans_for(sizes.context)) {
      needs.push_back(in_.model.on_card(plan.capacity, layers));
      plan.cards.push_back({layers, {}});
    }
    // What RAM can spare for cards that work in it depends on whether their experts fit.
    for (int pass = 0; pass < (is_unified() ? 2 : 1); ++pass) {
      const std::vector<CardRoom> rooms = rooms_for(plan, sizes.prefix_bytes);
      plan.vram = {};
      for (size_t i = 0; i < rooms.size(); ++i) plan.vram += plan.cards[i].vram = plan_vram(rooms[i], needs[i]);
    }
    plan.ram = lay_out_ram(plan, sizes.prefix_bytes);
    return plan;
  }

  const std::vector<LayerSpan>& spans_for(int context) const {
    const auto [entry, is_new] = spans_.try_emplace(context);
    if (!is_new || in_.machine.cards.empty()) return entry->second;
    if (!in_.workload.layer_shares.empty()) {
      return entry->second = divide_layers(in_.model.layers, in_.workload.layer_shares);
    }
    const Sizes sizes{context, std::min(in_.workload.chunk.least, context), pages_for(context)};
    const MemoryPlan lean{.capacity = capacity_for(in_.workload, sizes, resident_tokens_), .vram = {}, .ram = {}};
    return entry->second = balance_layers(in_.model.layers, rooms_for(lean, 0),
                                          [&](LayerSpan layers) { return in_.model.on_card(lean.capacity, layers); });
  }

  bool is_unified() const { return std::ranges::any_of(in_.machine.cards, &Card::unified); }

  std::vector<CardRoom> rooms_for(const MemoryPlan& plan, int64_t prefix_bytes) const {
    int64_t spare_ram = 0;
    if (is_unified()) {
      spare_ram = std::min(in_.machine.ram_bytes - kLeftByUnifiedBytes, in_.budgets.ram.value_or(INT64_MAX));
      if (plan.vram.cached && in_.workload.prefix_cache && !in_.budgets.prefix_ram) {
        spare_ram -= spare_ram / kUnifiedPrefixShare;
      }
      RamInputs starved = ram_inputs(plan, prefix_bytes);
      starved.budget = starved.machine_bytes = 0;
      spare_ram -= plan_ram(starved).least_bytes;
    }
    return rooms_of(in_.machine.cards, in_.budgets.vram, spare_ram);
  }

  RamInputs ram_inputs(const MemoryPlan& plan, int64_t prefix_bytes) const {
    RamInputs ram{.weights = in_.model.weights,
                  .budget = in_.budgets.ram,
                  .machine_bytes = in_.machine.ram_bytes,
                  .held_model_bytes = in_.machine.held_model_bytes,
                  .buffer_bytes = in_.model.working_ram(plan.capacity) + plan.vram.host_bytes,
                  .prefix_bytes = prefix_bytes,
                  .cards = static_cast<int>(in_.machine.cards.size()),
                  .unified = is_unified()};
    for (size_t i = 0; i < plan.cards.size(); ++i) {
      const VramPlan& vram = plan.cards[i].vram;
      const int64_t taken = in_.machine.cards[i].unified ? std::min(vram.total(), vram.limit_bytes) : 0;
      ram.machine_bytes -= taken;
      if (ram.budget) *ram.budget -= taken;
      if (!vram.cached) continue;
      ram.tiered_bytes += stored_expert_bytes(plan, vram, in_.model.weights);
      ram.cache_bytes += vram.expert_bytes;
    }
    return ram;
  }

  RamPlan lay_out_ram(const MemoryPlan& plan, int64_t prefix_bytes) const {
    return plan_ram(ram_inputs(plan, prefix_bytes));
  }

  const PlanInputs& in_;
  int resident_tokens_;
  mutable std::map<int, std::vector<LayerSpan>> spans_;  ///< by context, since balancing counts many times
};

/// The first keeps pages where the workload says, and by default on the cards. A second moves them to RAM.
std::vector<Planner> planners_for(const PlanInputs& in) {
  const bool can_page = in.model.resident_tokens > 0 && !in.machine.cards.empty();
  std::vector<Planner> planners{{in, can_page ? in.workload.resident_tokens.value_or(0) : 0}};
  if (can_page && !in.workload.resident_tokens && std::ranges::none_of(in.machine.cards, &Card::unified)) {
    planners.emplace_back(in, in.model.resident_tokens);
  }
  return planners;
}

/// Where RAM is short too, pages would only take the place of experts there.
bool paging_pays(const MemoryPlan& plain, const MemoryPlan& paged) {
  if (!Planner::fits(paged)) return false;
  if (!Planner::fits(plain)) return true;
  const int64_t gained = paged.vram.expert_bytes - plain.vram.expert_bytes;
  return paged.ram.holds_weights && gained > paged.vram.expert_bytes / kPagedShare;
}

[[noreturn]] void refuse(const PlanInputs& in, const MemoryPlan& plan) {
  const int context = plan.capacity.context, shorter = largest_context(in, context);
  const auto card = overfull_card(plan);
  const bool lacks_vram = card != plan.cards.end();
  const int64_t needed = lacks_vram ? card->vram.least_bytes : plan.ram.least_bytes;
  const int64_t limit = lacks_vram ? card->vram.limit_bytes : plan.ram.limit_bytes;
  const bool is_budget = lacks_vram ? plan.vram.limit_bytes == in.budgets.vram : limit == in.budgets.ram;
  const std::string advice = shorter > 0 ? fmt::format("; a context of {} would fit", shorter) : "";
  if (lacks_vram && plan.cards.size() > 1) {
    fail("GPU {} of {} needs {} MiB for its {} layers and a context of {} tokens, but {} {} MiB{}",
         card - plan.cards.begin() + 1, plan.cards.size(), mebibytes_needed(needed), card->layers.count(), context,
         is_budget ? "its part of the budget is" : "it can give only", limit / kMiB, advice);
  }
  fail("the model needs {} MiB of {} for a context of {} tokens, but {} {} MiB{}", mebibytes_needed(needed),
       lacks_vram ? "GPU memory" : "RAM", context, is_budget ? "the budget is" : "the machine can give only",
       limit / kMiB, advice);
}

std::optional<MemoryPlan> find_plan(const PlanInputs& inputs) {
  const std::vector<Planner> planners = planners_for(inputs);
  for (const int context : halvings(inputs.workload.context)) {
    const Planner* planner = &planners.front();
    if (planners.size() > 1 && paging_pays(planner->leanest(context), planners.back().leanest(context))) {
      planner = &planners.back();
    }
    if (const auto plan = planner->best(context)) return planner->with_prefix_cache(planner->with_pool(*plan));
  }
  return std::nullopt;
}

}  // namespace

MemoryPlan make_plan(const PlanInputs& inputs) {
  if (std::optional<MemoryPlan> plan = find_plan(inputs)) return *std::move(plan);
  const std::vector<Planner> planners = planners_for(inputs);
  const int context = halvings(inputs.workload.context).back();
  const MemoryPlan plain = planners.front().leanest(context), paged = planners.back().leanest(context);
  const bool paging_helps =
      overfull_card(plain) != plain.cards.end() && paged.vram.least_bytes < plain.vram.least_bytes;
  refuse(inputs, paging_helps ? paged : plain);
}

bool is_at_ease(const PlanInputs& inputs) {
  const MemoryPlan plan = planners_for(inputs).front().leanest(inputs.workload.context.most);
  return Planner::fits(plan) && !plan.vram.cached;
}

bool moves_pages_to_ram(const PlanInputs& inputs) {
  const Workload& work = inputs.workload;
  const int resident = work.resident_tokens.value_or(inputs.model.resident_tokens);
  // Most jobs are too short for it, and need no plan to say so.
  if (resident == 0 || resident >= int64_t{work.parallel} * work.context.most) return false;
  return make_plan(inputs).capacity.resident_tokens > 0;
}

bool holds_more(const PlanInputs& inputs, const PlanInputs& other) {
  const auto worth = [](const PlanInputs& asked) {
    const std::optional<MemoryPlan> plan = find_plan(asked);
    if (!plan) return std::pair<int, int64_t>();
    // Experts get a prompt's buffers back for replies, so the chunk must not count.
    const Planner planner(asked, plan->capacity.resident_tokens);
    return std::pair(plan->capacity.context, planner.leanest(plan->capacity.context).vram.expert_bytes);
  };
  return worth(inputs) > worth(other);
}

int largest_context(const PlanInputs& inputs, int most) {
  int largest = 0;
  for (const Planner& planner : planners_for(inputs)) largest = std::max(largest, planner.largest_context(most));
  return largest;
}

}  // namespace terrace
