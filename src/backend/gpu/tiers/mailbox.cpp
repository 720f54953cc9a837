#include "backend/gpu/tiers/mailbox.h"

#include <atomic>

#include "base/stopwatch.h"

namespace terrace::gpu {

using kernels::Placement;

Mailbox::Mailbox(Runtime& runtime, ExpertLayers layers, int most_rows, std::shared_ptr<ops::HostExperts> host,
                 std::shared_ptr<ops::ExpertStore> store)
    : layers_(std::move(layers)),
      host_(std::move(host)),
      store_(std::move(store)),
      most_rows_(most_rows),
      most_pairs_(most_rows * most_of(layers_, [](const ExpertLayer& layer) { return layer.bank.used; })),
      seconds_(layers_.size()) {
  const int width = most_of(layers_, [](const ExpertLayer& layer) { return layer.bank.gate.inputs; });
  const auto lay_out = [&](std::byte* start) {
    Workspace memory(start);
    flags_ = memory.take<kernels::Flags>(1, 1);
    inputs_ = memory.take<float>(most_rows, width);
    results_ = memory.take<float>(most_pairs_, width);
    placements_ = memory.take<Placement>(most_pairs_, 1);
    return memory.used();
  };
  mapped_ = runtime.allocate_host(lay_out(nullptr));
  std::fill_n(mapped_.get(), lay_out(mapped_.get()), std::byte{});

  for (const ExpertLayer& layer : layers_) host_->reserve(layer.experts.front(), most_rows, most_pairs_);
  jobs_.reserve(most_pairs_);
  if (store_) guesses_.emplace(runtime, layers_, *store_);
}

uint32_t Mailbox::begin_step(bool draft, int rows) {
  range_ = range_of(layers_, draft);
  rows_ = rows;
  std::ranges::fill(seconds_, 0);
  return ticket_ += layers_.size();
}

int Mailbox::requested_layer() const {
  return static_cast<int32_t>(std::atomic_ref(flags_->requested).load(std::memory_order_acquire) - ticket_);
}

void Mailbox::answer(int layer) const {
  std::atomic_ref(flags_->answered).store(ticket_ + layer, std::memory_order_release);
}

bool Mailbox::device_gave_up() const { return std::atomic_ref(flags_->gave_up).load() != 0; }

void Mailbox::serve(int layer) {
  const int used = layers_[layer].bank.used;
  const std::span placed(placements_, rows_ * used);
  jobs_.clear();
  for (int pair = 0; pair < std::ssize(placed); ++pair) {
    if (placed[pair].place == Placement::kHost) jobs_.push_back({placed[pair].expert, pair / used, pair});
  }
  std::ranges::sort(jobs_, {}, &ops::HostJob::expert);
  if (store_ && !jobs_.empty()) {
    guesses_->deliver();
    compute_from_store(layer);
  } else {
    compute(layer, layers_[layer].experts, jobs_);
  }
  answer(layer);
}

void Mailbox::tend() {
  if (!guesses_ || !guesses_->is_guessing()) return;
  guesses_->deliver();
  store_->tend();
}

void Mailbox::compute(int layer, std::span<const ops::FeedForwardWeights> experts, std::span<const ops::HostJob> jobs) {
  const Stopwatch stopwatch;
  host_->compute(experts, jobs, inputs_, results_);
  if (!jobs.empty()) seconds_[layer] += stopwatch.seconds();
}

/// If a read fails, the device goes on with old results, and the step fails at its end.
void Mailbox::compute_from_store(int layer) {
  wanted_.clear();
  for (const ops::HostJob& job : jobs_) {
    if (wanted_.empty() || wanted_.back() != job.expert) wanted_.push_back(job.expert);
  }
  store_->visit(layer, wanted_, [&](std::span<const int32_t> group) {
    group_jobs_.clear();
    std::ranges::copy_if(jobs_, std::back_inserter(group_jobs_),
                         [&](const ops::HostJob& job) { return std::ranges::binary_search(group, job.expert); });
    compute(layer, store_->experts(layer), group_jobs_);
  });
}

HostSpeed Mailbox::measure_host(const ExpertLayer& sample) {
  constexpr int kRounds = 9, kSeveral = 3;
  const ExpertBank& bank = sample.bank;
  // Each call takes other experts, which are in no cache.
  int next = 0;
  const auto median_seconds = [&](int experts, int rows) {
    std::array<double, kRounds> times{};
    for (double& time : times) {
      jobs_.clear();
      for (int job = 0; job < experts * rows; ++job)
        jobs_.push_back({(next + job / rows) % bank.count, job % rows, job});
      next += experts;
      const Stopwatch stopwatch;
      host_->compute(sample.experts, jobs_, inputs_, results_);
      time = std::max(stopwatch.seconds(), 1e-9);
    }
    std::ranges::sort(times);
    return times[kRounds / 2];
  };

  const int experts = std::min({kSeveral, bank.used, bank.count}), rows = std::min(kSeveral, most_rows_);
  const double several = median_seconds(experts, 1), one = median_seconds(1, 1), shared = median_seconds(1, rows);
  const double mean = several / experts;
  const double expert = experts > 1 ? std::clamp((several - one) / (experts - 1), mean / 2, mean) : mean;
  return {several - experts * expert, expert, std::clamp((shared - one) / std::max(rows - 1, 1) / expert, 0.0, 1.0)};
}

}  // namespace terrace::gpu
