#include "backend/gpu/tiers/lookahead.h"

namespace terrace::gpu {
namespace {

constexpr double kRecordFading = 0.9, kLeastWantedShare = 0.2;
constexpr int kStepsPerTrial = 16;

/// A kernel that needs a whole multiprocessor must find enough that have no carrier.
constexpr int kMultiprocessorsPerCarrier = 3;
/// Carriers end with their step, and after this if it hangs or leaves them nothing to do.
constexpr std::chrono::nanoseconds kCarrierPatience = std::chrono::milliseconds(50);

}  // namespace

void GuessRecord::add(std::span<const LayerLoad> loads) {
  carried_ *= kRecordFading;
  wanted_ *= kRecordFading;
  for (const LayerLoad& load : loads) {
    carried_ += load.carried;
    wanted_ += load.carried_misses;
  }
}

bool GuessRecord::next_step_guesses() {
  return ++steps_ % kStepsPerTrial == 0 || wanted_ >= kLeastWantedShare * carried_;
}

Lookahead::Lookahead(Context& context, const ExpertLayers& layers) : runtime_(context.runtime()), layers_(layers) {
  const int chunks = kernels::kMostGuesses *
                     most_of(layers, [](const ExpertLayer& layer) { return layer.depot_layout().expert_chunks(); });
  Storage& storage = context.storage();
  depot_ = {.link = storage.allocate<kernels::Link>(1),
            .chunks = storage.allocate<kernels::Chunk>(chunks),
            .memory = storage.allocate<std::byte>(int64_t{chunks} * kernels::Chunk::kBytes),
            .most_chunks = chunks,
            .carriers = std::clamp(runtime_.chip().multiprocessors / kMultiprocessorsPerCarrier, 1,
                                   +kernels::Link::kMostCarriers)};
}

void Lookahead::start_carriers(uint32_t last_ticket) {
  if (!guessing_) return;
  const kernels::Carry task{.depot = depot_, .last_ticket = last_ticket, .patience = kCarrierPatience.count()};
  launch_on(*queue_, task, {depot_.carriers}, task.kSharedBytes);
}

}  // namespace terrace::gpu
