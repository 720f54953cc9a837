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
      next_logits_(layers_.size()),
      seconds_(layers_.size()) {
  const int width = most_of(layers_, [](const ExpertLayer& layer) { return layer.bank.gate.inputs; });
  // Two routers, and between them a tile for the shared expert's gate.
  const int logits =
      2 * round_up(most_of(layers_, [](const ExpertLayer& layer) { return layer.bank.count; }), kTileRows) + kTileRows;
  const auto lay_out = [&](std::byte* start) {
    Workspace memory(start);
    flags_ = memory.take<kernels::Flags>(1, 1);
    inputs_ = memory.take<float>(most_rows, width);
    results_ = memory.take<float>(most_pairs_, width);
    placements_ = memory.take<Placement>(most_pairs_, 1);
    if (store_) logits_ = memory.take<float>(kMostGuessingRows * kernels::RouterLogits::kMostPlanes, logits);
    return memory.used();
  };
  mapped_ = runtime.allocate_host(lay_out(nullptr));
  std::fill_n(mapped_.get(), lay_out(mapped_.get()), std::byte{});

  for (const ExpertLayer& layer : layers_) host_->reserve(layer.experts.front(), most_rows, most_pairs_);
  jobs_.reserve(most_pairs_);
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
  const Stopwatch stopwatch;
  const int used = layers_[layer].bank.used;
  const std::span placed(placements_, rows_ * used);
  jobs_.clear();
  for (int pair = 0; pair < std::ssize(placed); ++pair) {
    if (placed[pair].place == Placement::kHost) jobs_.push_back({placed[pair].expert, pair / used, pair});
  }
  std::ranges::sort(jobs_, {}, &ops::HostJob::expert);
  if (store_ && !jobs_.empty()) {
    guess_after(layer);
    compute_from_store(layer);
  } else {
    host_->compute(layers_[layer].experts, jobs_, inputs_, results_);
  }
  answer(layer);
  if (!jobs_.empty()) seconds_[layer] = stopwatch.seconds();
}

float* Mailbox::expect_logits(int layer, const kernels::RouterLogits& logits, int first_next) {
  next_logits_[layer] = {logits.planes, logits.values.pitch, first_next};
  return logits_;
}

/// The device is waiting for this layer, so it cannot overwrite the logits.
void Mailbox::guess_after(int layer) {
  const auto [planes, pitch, first] = next_logits_[layer];
  if (planes == 0 || rows_ > kMostGuessingRows || !store_->wants_guesses()) return;
  const int experts = layers_[layer + 1].bank.count;
  summed_logits_.assign(int64_t{rows_} * experts, 0);
  for (int plane = 0; plane < rows_ * planes; ++plane) {
    float* sums = &summed_logits_[int64_t{plane / planes} * experts];
    std::transform(sums, sums + experts, logits_ + int64_t{plane} * pitch + first, sums, std::plus{});
  }
  store_->guess(layer + 1, summed_logits_);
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
    host_->compute(store_->experts(layer), group_jobs_, inputs_, results_);
  });
}

HostSpeed Mailbox::measure_host(int layer) {
  constexpr int kRounds = 9, kSeveral = 3;
  const ExpertBank& bank = layers_[layer].bank;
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
      host_->compute(layers_[layer].experts, jobs_, inputs_, results_);
      time = std::max(stopwatch.seconds(), 1e-9);
    }
    std::ranges::sort(times);
    return times[kRounds / 2];
  };

  const int experts = std::min(kSeveral, bank.used), rows = std::min(kSeveral, most_rows_);
  const double several = median_seconds(experts, 1), one = median_seconds(1, 1), shared = median_seconds(1, rows);
  const double mean = several / experts;
  const double expert = experts > 1 ? std::clamp((several - one) / (experts - 1), mean / 2, mean) : mean;
  return {several - experts * expert, expert, std::clamp((shared - one) / std::max(rows - 1, 1) / expert, 0.0, 1.0)};
}

}  // namespace terrace::gpu
