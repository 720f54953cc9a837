#include "backend/gpu/tiers/mover.h"

#include <atomic>

#include "base/mapping_guard.h"
#include "base/stopwatch.h"

namespace terrace::gpu {
namespace {

/// Without pinning, each job needs room in a buffer that is pinned.
constexpr int kMostGatheredJobs = 64;
/// The blocks that move an expert together nearly fill the link, and each is small enough to fit beside a step's.
constexpr int kMovingBlocks = 16, kMovingTeams = 4, kMovingStageBytes = 12 << 10;
/// So many jobs more than a step is expected to have time for keep the queue from running dry.
constexpr int kExtraJobs = 8;
/// The host may take this share of a step to gather experts.
constexpr double kGatheringShare = 0.6;

}  // namespace

Mover::Mover(Runtime& runtime, const ExpertLayers& layers, bool pinned, const uint32_t* pause, int32_t* counters)
    : layers_(layers),
      pinned_(pinned),
      pause_(pinned ? pause : nullptr),
      counters_(counters),
      largest_slot_(most_of(layers, [](const ExpertLayer& layer) { return layer.slot_bytes(); })),
      stage_{
          std::max(kMovingStageBytes, most_of(layers, [](const ExpertLayer& layer) { return layer.longest_row(); }))},
      queue_(runtime.another_queue()),
      jobs_(pinned ? kMostJobs : kMostGatheredJobs),
      per_step_(kMostGatheredJobs) {
  const auto lay_out = [&](std::byte* start) {
    Workspace memory(start);
    moves_ = memory.take<kernels::Move>(std::ssize(jobs_), 1);
    done_ = memory.take<uint32_t>(std::ssize(jobs_), 1);
    gathered_ = memory.take<std::byte>(pinned ? 0 : std::ssize(jobs_), largest_slot_);
    return memory.used();
  };
  mapped_ = queue_->allocate_host(lay_out(nullptr));
  lay_out(mapped_.get());
}

int Mover::pace(double seconds) {
  const int ended = std::exchange(ended_, 0);
  // With jobs left over, those that ended are all that a step has time for. A longer queue would only delay new ones.
  per_step_ = left_over_ ? ended : std::max(per_step_, ended + ended / 4);
  if (!pinned_) return std::min(most_jobs(), 1 + static_cast<int>(kGatheringShare * seconds / seconds_to_gather_));
  const int overhang = std::max(static_cast<int>(added_ - retired_) - per_step_, 0);
  return std::clamp(per_step_ + kExtraJobs - overhang, 0, most_jobs());
}

bool Mover::add(const Job& job) {
  const ExpertLayer& layer = layers_[job.id.layer];
  const int at = place(added_);
  std::array<const std::byte*, 3> gathered{};
  if (!pinned_ && !gather(job.id, at, gathered)) return false;
  moves_[at] = layer.move(pinned_ ? &layer.mapped[3 * job.id.expert] : gathered.data(), job.slot);
  moves_[at].blocks_done = counters_ + at;
  moves_[at].entry = job.entry;
  moves_[at].done = done_ + at;
  done_[at] = 0;
  jobs_[at] = job;
  ++added_;
  return true;
}

/// One thread leaves the other cores to the step's misses.
bool Mover::gather(ops::ExpertId id, int place, std::span<const std::byte*, 3> parts) {
  const Stopwatch stopwatch;
  std::byte* buffer = gathered_ + place * largest_slot_;
  for (int part = 0; const MatrixView& view : layers_[id.layer].parts(id.expert)) {
    if (!copy_mapped({view.data, static_cast<size_t>(view.bytes())}, buffer)) return false;
    parts[part++] = std::exchange(buffer, buffer + view.bytes());
  }
  gathering_seconds_ += stopwatch.seconds();
  return true;
}

void Mover::start() {
  if (!pinned_ && started_ < added_) {
    seconds_to_gather_ = std::max(1e-6, std::exchange(gathering_seconds_, 0) / static_cast<double>(added_ - started_));
  }
  while (started_ < added_) {
    const int first = place(started_), count = static_cast<int>(std::min(added_ - started_, std::ssize(jobs_) - first));
    const kernels::Fetch task{.moves = moves_ + first, .count = count, .abreast = 1, .stage = stage_, .pause = pause_};
    launch_on(*queue_, task, {kMovingBlocks}, stage_.shared_bytes(), kMovingTeams);
    started_ += count;
  }
}

void Mover::collect(bool all, const std::function<void(const Job&)>& whole) {
  if (all) {
    start();
    queue_->finish();
  }
  for (int64_t number = retired_; number < started_; ++number) {
    std::optional<Job>& job = jobs_[place(number)];
    if (job && std::atomic_ref(done_[place(number)]).load(std::memory_order_acquire) != 0) {
      whole(*job);
      job.reset();
      ++ended_;
    }
    if (!job && number == retired_) ++retired_;
  }
  left_over_ = retired_ < started_;
}

double Mover::measure_link(const ExpertLayer& sample, std::span<std::byte* const> empty) {
  constexpr int kMoves = 24, kAttempts = 3;
  const int count = std::min(kMoves, sample.bank.count);
  Grid grid = sample.fetch_grid();
  grid.y = std::min(grid.y, static_cast<int>(empty.size()));
  double best = 3600;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    for (int i = 0; i < count; ++i) {
      moves_[i] = sample.move(&sample.mapped[3 * ((attempt * count + i) % sample.bank.count)], empty[i % grid.y]);
    }
    const Stopwatch stopwatch;
    launch_on(*queue_, kernels::Fetch{.moves = moves_, .count = count, .abreast = grid.y}, grid,
              kernels::RowStage{}.shared_bytes());
    queue_->finish();
    best = std::min(best, stopwatch.seconds());
  }
  return static_cast<double>(count * sample.slot_bytes()) / best;
}

}  // namespace terrace::gpu
