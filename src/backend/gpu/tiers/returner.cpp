#include "backend/gpu/tiers/returner.h"

#include <atomic>

namespace terrace::gpu {
namespace {

/// Small enough to fit beside a step's blocks. It holds a whole tile of the common types, which keeps all lanes busy.
constexpr int kReturningStageBytes = 24 << 10;

bool has_ended(kernels::Return& own) {
  return std::ranges::all_of(own.done,
                             [](uint32_t& flag) { return std::atomic_ref(flag).load(std::memory_order_acquire) != 0; });
}

}  // namespace

Returner::Returner(Runtime& runtime, const ExpertLayers& layers, StoreFeed& feed)
    : layers_(layers),
      feed_(feed),
      stage_{std::max(kReturningStageBytes,
                      most_of(layers, [](const ExpertLayer& layer) { return layer.longest_row(); }))},
      queue_(runtime.another_queue()),
      mapped_(queue_->allocate_host(kMostJobs * sizeof(kernels::Return))) {
  feed.store().expect_write_backs();
}

kernels::Return& Returner::return_at(int64_t number) const {
  return reinterpret_cast<kernels::Return*>(mapped_.get())[number % kMostJobs];
}

bool Returner::add(ops::ExpertId id, std::byte* slot) {
  const auto room = added_ - retired_ < kMostJobs ? feed_.store().make_room(id) : std::nullopt;
  if (!room) return false;
  kernels::Return& own = return_at(added_) = {};
  std::ranges::copy(feed_.pinned_parts(room->expert), own.to);
  std::ranges::copy(layers_[id.layer].move(own.to, slot).parts, own.parts);
  jobs_[added_++ % kMostJobs] = {id, slot, *room};
  return true;
}

void Returner::start() {
  while (started_ < added_) {
    const auto count = static_cast<int>(std::min(added_ - started_, kMostJobs - started_ % kMostJobs));
    launch_on(*queue_, kernels::WriteBack{.returns = &return_at(started_), .count = count, .stage = stage_},
              {kernels::Return::kBlocks}, stage_.shared_bytes());
    started_ += count;
  }
}

void Returner::collect(bool all, const std::function<void(ops::ExpertId, std::byte*)>& vacated) {
  if (all) queue_->finish();
  for (; retired_ < started_ && has_ended(return_at(retired_)); ++retired_) {
    const auto& [id, slot, room] = jobs_[retired_ % kMostJobs];
    feed_.store().take_back(id, room);
    vacated(id, slot);
  }
}

}  // namespace terrace::gpu
