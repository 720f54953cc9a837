#include "engine/device_group.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/numbers.h"
#include "engine/devices.h"

namespace terrace {
namespace {

/// Devices decode in turn, so one set of threads serves them all. Two would take each other's cores while they spin.
class SharedHost final : public ops::HostExperts {
 public:
  explicit SharedHost(std::shared_ptr<ops::HostExperts> host) : host_(std::move(host)) {}

  void reserve(const ops::FeedForwardWeights& like, int most_rows, int most_jobs) override {
    const std::lock_guard lock(mutex_);
    host_->reserve(like, most_rows, most_jobs);
  }

  void compute(std::span<const ops::FeedForwardWeights> experts, std::span<const ops::HostJob> jobs,
               const float* inputs, float* results) override {
    std::unique_lock lock(mutex_, std::try_to_lock);
    // Threads that are busy need no rousing.
    if (!lock && jobs.empty()) return;
    if (!lock) lock.lock();
    host_->compute(experts, jobs, inputs, results);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<ops::HostExperts> host_;
};

/// The experts that a card leaves to RAM and the disk.
int64_t uncached_bytes(const VramPlan& vram) {
  return std::max<int64_t>(vram.all_expert_bytes() - vram.expert_bytes, 0);
}

/// The plan as one card sees it.
MemoryPlan plan_of_card(MemoryPlan plan, size_t card) {
  if (plan.cards.size() < 2) return plan;
  int64_t uncached = 0;
  for (const MemoryPlan::Part& part : plan.cards) uncached += uncached_bytes(part.vram);
  plan.vram = plan.cards[card].vram;
  const double share = share_of(uncached_bytes(plan.vram), uncached);
  const auto own = static_cast<int64_t>(share * static_cast<double>(plan.ram.store_bytes));
  plan.ram.store_bytes = plan.vram.cached && plan.ram.store_bytes > 0 ? std::max<int64_t>(own, 1) : 0;
  return plan;
}

/// Reports a task's progress as the stretch of the whole from `first` to `end`.
std::function<void(double)> progress_within(const EngineOptions& options, double first, double end) {
  return [whole = options.loading, first, end](double share) { whole(std::lerp(first, end, share)); };
}

void add_statistics(ops::TierStatistics& total, const ops::TierStatistics& more) {
  using S = ops::TierStatistics;
  const auto add = [&](auto... fields) { ((total.*fields += more.*fields), ...); };
  add(&S::slots, &S::experts, &S::lent_slots, &S::hits, &S::on_host, &S::over_link, &S::missed_bytes, &S::admitted,
      &S::copied_bytes, &S::written_back_bytes, &S::carried, &S::carried_misses, &S::spare_shortages,
      &S::streamed_bytes, &S::rescued_bytes, &S::host_seconds, &S::device_seconds, &S::waiting_seconds,
      &S::policy_seconds);
  total.link_rate = std::min(total.link_rate, more.link_rate);
}

}  // namespace

DeviceGroup::DeviceGroup(const model::Checkpoint& checkpoint, std::span<const std::string> names,
                         const MemoryPlan& plan, const EngineOptions& options) {
  if (plan.vram.cached) experts_.emplace(checkpoint.weights(), options);
  std::shared_ptr<ops::HostExperts> host;
  if (plan.vram.cached && names.size() > 1) host = std::make_shared<SharedHost>(open_host_experts(options));

  // Loading reads what the devices keep of each layer, and then the experts of those that have a cache.
  int64_t tiered = 0, tiered_before = 0;
  for (const MemoryPlan::Part& card : plan.cards) tiered += card.vram.cached ? card.vram.all_expert_bytes() : 0;
  const model::Footprint sizes = model::footprint(checkpoint.weights());
  const auto done_after = [&](int64_t bytes) {
    return 1 - share_of(tiered - bytes, sizes.dense + std::max(sizes.experts, tiered));
  };
  placement_ = {.parts = {},
                .releases_pages = plan.ram.releases_pages,
                .drops_cache = plan.ram.store_bytes > 0,
                .made = progress_within(options, 0, done_after(0))};

  for (size_t i = 0; i < names.size(); ++i) {
    const MemoryPlan own = plan_of_card(plan, i);
    const LayerSpan layers = plan.cards.empty() ? LayerSpan{0, checkpoint.config().layers} : plan.cards[i].layers;
    EngineOptions own_options = options;
    const double before = done_after(tiered_before);
    if (own.vram.cached) tiered_before += own.vram.all_expert_bytes();
    own_options.loading = progress_within(options, before, done_after(tiered_before));
    devices_.push_back(open_device(checkpoint, names[i], own, own_options,
                                   own.vram.cached && experts_ ? experts_->policy_for(layers) : nullptr, host));
    placement_.parts.push_back({devices_.back().get(), layers.count()});
  }
}

model::Placement DeviceGroup::placement(int least_piece_rows) const {
  model::Placement placement = placement_;
  placement.least_piece_rows = least_piece_rows;
  return placement;
}

void DeviceGroup::note_step(bool idle) {
  if (experts_) experts_->note_step(idle);
}

std::string DeviceGroup::description() const {
  std::string text;
  for (const auto& device : devices_) text += (text.empty() ? "" : " + ") + device->description();
  return text;
}

int64_t DeviceGroup::memory_bytes() const { return sum_of(&ops::Device::memory_bytes); }

std::optional<ops::TierStatistics> DeviceGroup::tier_statistics() const {
  std::optional<ops::TierStatistics> total;
  for (const auto& device : devices_) {
    const std::optional<ops::TierStatistics> own = device->tier_statistics();
    if (own && total) add_statistics(*total, *own);
    if (!total) total = own;
  }
  return total;
}

std::vector<ops::LayerCensus> DeviceGroup::expert_census() {
  std::vector<ops::LayerCensus> layers;
  for (const auto& device : devices_) std::ranges::move(device->expert_census(), std::back_inserter(layers));
  return layers;
}

std::vector<ops::ExpertStore*> DeviceGroup::expert_stores() {
  std::vector<ops::ExpertStore*> stores;
  for (const auto& device : devices_) std::ranges::copy(device->expert_stores(), std::back_inserter(stores));
  return stores;
}

ops::KvTraffic DeviceGroup::kv_traffic() {
  ops::KvTraffic total;
  for (const auto& device : devices_) {
    const auto [wanted, found, fetched] = device->kv_traffic();
    total = {total.wanted + wanted, total.found + found, total.fetched + fetched};
  }
  return total;
}

double DeviceGroup::measure_bandwidth() {
  double layers = 0, seconds = 0;
  for (const auto& [device, count] : placement_.parts) {
    const double rate = device->measure_bandwidth();
    if (rate == 0) return 0;
    layers += count;
    seconds += count / rate;
  }
  return layers / seconds;
}

std::vector<ops::StageTime> DeviceGroup::profile(const std::function<void()>& work) {
  std::vector<ops::StageTime> totals;
  std::function<void()> profiled = work;
  for (const auto& device : devices_) {
    profiled = [&totals, &device, inner = std::move(profiled)] {
      for (const ops::StageTime& time : device->profile(inner)) {
        auto total =
            std::ranges::find_if(totals, [&](const auto& t) { return t.path == time.path && t.name == time.name; });
        if (total == totals.end()) total = totals.insert(total, {time.path, time.name});
        total->calls += time.calls;
        total->bytes += time.bytes;
        total->seconds += time.seconds;
      }
    };
  }
  profiled();
  return totals;
}

int64_t DeviceGroup::sum_of(Size size) const {
  int64_t sum = 0;
  for (const auto& device : devices_) sum += std::invoke(size, device);
  return sum;
}

template <class Byte>
void DeviceGroup::move(void (ops::Device::*how)(int, std::span<Byte>), Size size, int index, std::span<Byte> saved) {
  if (std::ssize(saved) != sum_of(size)) fail("a saved slot or page has {} bytes, not {}", sum_of(size), saved.size());
  for (const auto& device : devices_) {
    const auto bytes = static_cast<size_t>(std::invoke(size, device));
    std::invoke(how, device, index, saved.first(bytes));
    saved = saved.subspan(bytes);
  }
}

int64_t DeviceGroup::state_bytes() const { return sum_of(&ops::Device::state_bytes); }
int64_t DeviceGroup::page_bytes() const { return sum_of(&ops::Device::page_bytes); }

void DeviceGroup::save_state(int slot, std::span<std::byte> saved) {
  move(&ops::Device::save_state, &ops::Device::state_bytes, slot, saved);
}

void DeviceGroup::load_state(int slot, std::span<const std::byte> saved) {
  move(&ops::Device::load_state, &ops::Device::state_bytes, slot, saved);
}

void DeviceGroup::save_page(int page, std::span<std::byte> saved) {
  move(&ops::Device::save_page, &ops::Device::page_bytes, page, saved);
}

void DeviceGroup::load_page(int page, std::span<const std::byte> saved) {
  move(&ops::Device::load_page, &ops::Device::page_bytes, page, saved);
}

}  // namespace terrace
