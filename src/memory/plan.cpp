#include "memory/plan.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "memory/page_pool.h"

namespace terrace {
namespace {

constexpr int64_t kMiB = 1 << 20;

/// More than the context of any supported card takes.
constexpr int64_t kMostDriverStartBytes = 640 * kMiB;
/// What the driver adds later: graphs, kernels' stacks, the rounding of allocations, and the buffers of loading.
constexpr int64_t kDriverGrowthBytes = 256 * kMiB;
/// An expert cache leaves this much of the card free for a desktop to grow into.
constexpr int64_t kLeftFreeBytes = 256 * kMiB;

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

ops::Capacity capacity_for(const Workload& workload, const Sizes& sizes) {
  const int decode_rows = std::max(workload.parallel, std::min(workload.parallel * ops::kMaxWindow, kMostGuessingRows));
  const int rows = std::max(sizes.chunk, decode_rows);
  return {.sequences = workload.parallel,
          .context = sizes.context,
          .pages = sizes.pages,
          .rows = rows,
          .outputs = workload.all_logits ? rows : decode_rows,
          .kv = workload.kv,
          .resident_tokens = workload.resident_tokens.value_or(0)};
}

class Planner {
 public:
  explicit Planner(const PlanInputs& inputs) : in_(inputs), weights_(inputs.model.weights) {}

  std::optional<MemoryPlan> best(int context) const {
    const Workload::Range chunk = in_.workload.chunk;
    for (const int rows : halvings({chunk.least, std::min(chunk.most, context)})) {
      if (const MemoryPlan plan = lay_out(context, rows); !plan.vram.cached && fits(plan)) return plan;
    }
    const MemoryPlan smallest = leanest(context);
    if (!fits(smallest)) return std::nullopt;
    for (const int rows : halvings({chunk.least, std::min(in_.workload.streaming_chunk, context)})) {
      const MemoryPlan plan = lay_out(context, rows);
      if (fits(plan) && plan.vram.expert_bytes >= smallest.vram.expert_bytes / kKeptShare) return plan;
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
      const MemoryPlan plan = lay_out(sizes);
      const int64_t taken = base.vram.expert_bytes - plan.vram.expert_bytes;
      if (fits(plan) && is_as_fast(plan, base) && taken <= most_taken) return plan;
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

  bool fits(const MemoryPlan& plan) const {
    return plan.vram.total() <= plan.vram.limit_bytes && plan.ram.least_bytes <= plan.ram.limit_bytes;
  }

  [[noreturn]] void refuse(int context) const {
    const MemoryPlan plan = leanest(context);
    const bool lacks_vram = plan.vram.total() > plan.vram.limit_bytes;
    const int64_t needed = lacks_vram ? plan.vram.least_bytes : plan.ram.least_bytes;
    const int64_t limit = lacks_vram ? plan.vram.limit_bytes : plan.ram.limit_bytes;
    const bool is_budget = limit == (lacks_vram ? in_.budgets.vram : in_.budgets.ram);
    const int shorter = largest_context(in_, context);
    fail("the model needs {} MiB of {} for a context of {} tokens, but {} {} MiB{}", mebibytes_needed(needed),
         lacks_vram ? "GPU memory" : "RAM", context, is_budget ? "the budget is" : "the machine can give only",
         limit / kMiB, shorter > 0 ? fmt::format("; a context of {} would fit", shorter) : "");
  }

 private:
  static bool is_as_fast(const MemoryPlan& plan, const MemoryPlan& base) {
    return plan.vram.cached == base.vram.cached && plan.ram.holds_weights == base.ram.holds_weights &&
           (!plan.vram.cached || plan.ram.may_copy_experts == base.ram.may_copy_experts);
  }

  /// With no more pages and prefix cache than were asked for.
  MemoryPlan lay_out(int context, int chunk) const {
    const int64_t asked = ceil_div<int64_t>(in_.workload.pool_tokens, ops::kPageTokens), each = pages_for(context);
    return lay_out({context, chunk, static_cast<int>(std::clamp(asked, each, in_.workload.parallel * each)),
                    in_.workload.prefix_cache ? in_.budgets.prefix_ram.value_or(0) : 0});
  }

  MemoryPlan lay_out(const Sizes& sizes) const {
    MemoryPlan plan{.capacity = capacity_for(in_.workload, sizes), .chunk = sizes.chunk, .vram = {}, .ram = {}};
    if (in_.machine.card) plan.vram = lay_out_card(*in_.machine.card, in_.model.on_card(plan.capacity));
    plan.ram = lay_out_ram(plan, sizes.prefix_bytes);
    return plan;
  }

  MemoryPlan::Vram lay_out_card(const Machine::Card& card, const ops::MemoryNeeds& needs) const {
    const int64_t room = card.free_bytes + driver_start_bytes(card);
    MemoryPlan::Vram vram{.limit_bytes = std::min(room, in_.budgets.vram.value_or(room)),
                          .driver_bytes = driver_start_bytes(card) + kDriverGrowthBytes,
                          .fixed_bytes = needs.fixed_bytes,
                          .host_bytes = needs.host_bytes};
    const int64_t others = vram.total();
    vram.resident_bytes = others + needs.expert_bytes;
    vram.least_bytes = others + std::min(needs.expert_bytes, needs.least_cache_bytes);
    vram.cached = vram.resident_bytes > vram.limit_bytes && vram.least_bytes < vram.resident_bytes;
    const int64_t spare = std::min(vram.limit_bytes, room - kLeftFreeBytes) - others;
    vram.expert_bytes = vram.cached ? std::max(spare, needs.least_cache_bytes) : needs.expert_bytes;
    return vram;
  }

  RamPlan lay_out_ram(const MemoryPlan& plan, int64_t prefix_bytes) const {
    return plan_ram({.weights = weights_,
                     .budget = in_.budgets.ram,
                     .machine_bytes = in_.machine.ram_bytes,
                     .held_model_bytes = in_.machine.held_model_bytes,
                     .buffer_bytes = in_.model.working_ram(plan.capacity) + plan.vram.host_bytes,
                     .prefix_bytes = prefix_bytes,
                     .cards = in_.machine.card ? 1 : 0,
                     .tiered_bytes = plan.vram.cached ? weights_.expert_bytes : 0,
                     .cache_bytes = plan.vram.cached ? plan.vram.expert_bytes : 0});
  }

  const PlanInputs& in_;
  const ModelNeeds::Weights& weights_;
};

}  // namespace

int64_t driver_start_bytes(const Machine::Card& card) {
  return std::min(card.total_bytes - card.free_bytes, kMostDriverStartBytes);
}

MemoryPlan make_plan(const PlanInputs& inputs) {
  const Planner planner(inputs);
  const std::vector<int> contexts = halvings(inputs.workload.context);
  for (const int context : contexts) {
    if (const std::optional<MemoryPlan> plan = planner.best(context))
      return planner.with_prefix_cache(planner.with_pool(*plan));
  }
  planner.refuse(contexts.back());
}

int largest_context(const PlanInputs& inputs, int most) {
  const Planner planner(inputs);
  const auto context_of = [&](int pages) { return std::min(pages * ops::kPageTokens, most); };
  int fitting = 0, too_many = pages_for(most) + 1;
  while (too_many - fitting > 1) {
    const int pages = (fitting + too_many) / 2;
    (planner.fits(planner.leanest(context_of(pages))) ? fitting : too_many) = pages;
  }
  return context_of(fitting);
}

}  // namespace terrace
