#include "cli/models/fit.h"

#include "base/error.h"

namespace terrace::cli {
namespace {

constexpr int64_t kPlentyBytes = int64_t{1} << 50;

std::optional<MemoryPlan> plan_if_any(const PlanInputs& inputs) try { return make_plan(inputs); } catch (const Error&) {
  return std::nullopt;
}

PlanInputs with_plenty_of_ram(PlanInputs inputs) {
  inputs.budgets.ram.reset();
  inputs.machine.ram_bytes = kPlentyBytes;
  return inputs;
}

/// The shortest context, the smallest steps and the smallest expert cache.
Fit least_needs(PlanInputs inputs) {
  inputs.budgets.vram.reset();
  for (Card& card : inputs.machine.cards) {
    card.free_bytes += kPlentyBytes;
    card.total_bytes += kPlentyBytes;
  }
  Workload& workload = inputs.workload;
  workload.context.most = workload.context.least;
  workload.chunk.most = workload.streaming_chunk = workload.chunk.least;
  const MemoryPlan plan = make_plan(inputs);
  return {Fit::Verdict::lacks_vram, plan.vram.least_bytes, plan.ram.total() + inputs.model.weights.expert_bytes};
}

}  // namespace

FitWords words_for(Fit::Verdict verdict) {
  constexpr FitWords kWords[] = {{"gpu", "fits the GPU"},
                                 {"gpu_and_ram", "fits the GPU and RAM"},
                                 {"cpu", "fits RAM"},
                                 {"reads_disk", "slow: reads the disk"},
                                 {"lacks_vram", "needs a larger GPU"},
                                 {"lacks_ram", "needs more RAM"}};
  return kWords[static_cast<size_t>(verdict)];
}

Fit fit_of(const PlanInputs& inputs) {
  using enum Fit::Verdict;
  const std::optional<MemoryPlan> plan = plan_if_any(inputs);
  const bool holds_weights = plan && plan->ram.holds_weights;
  const std::optional<MemoryPlan> wanted = holds_weights ? plan : plan_if_any(with_plenty_of_ram(inputs));
  if (!wanted) return least_needs(with_plenty_of_ram(inputs));

  Fit fit{lacks_ram, wanted->vram.total(), wanted->ram.total()};
  if (!plan) return fit;
  fit.context = plan->capacity.context;
  fit.verdict = !holds_weights ? reads_disk : plan->cards.empty() ? cpu : plan->vram.cached ? gpu_and_ram : gpu;
  return fit;
}

}  // namespace terrace::cli
