#include "backend/gpu/tiers/split.h"

#include <algorithm>

namespace terrace::gpu {
namespace {

/// What is left of a timing's weight after an update.
constexpr double kFading = 0.95;
/// The first slope weighs as much as this sum of squared deviations in work, and bounds the slope within this factor.
constexpr double kFirstSlopeWeight = 10, kSlopeRange = 4;
/// A timing counts as at most this many times what was expected, since a thread may have lost its core.
constexpr double kLongestTiming = 2;

/// A kernel has to start, and its last rows have to be retiled.
constexpr double kLinkStartSeconds = 6e-6;
/// The flags and the results cross the link outside the host's own timing.
constexpr double kHandOffSeconds = 6e-6;

}  // namespace

void Trend::add(double work, double seconds) {
  seconds = std::min(seconds, kLongestTiming * (start_ + slope_ * work));
  weight_ += 1;
  work_ += work;
  seconds_ += seconds;
  squares_ += work * work;
  products_ += work * seconds;
}

void Trend::update() {
  // The first line counts as one timing, of one unit of work.
  const double first = first_start_ + first_slope_, weight = weight_ + 1;
  const double work = (work_ + 1) / weight, seconds = (seconds_ + first) / weight;
  const double spread = squares_ + 1 - weight * work * work, joint = products_ + first - weight * work * seconds;
  slope_ = std::clamp((joint + kFirstSlopeWeight * first_slope_) / (spread + kFirstSlopeWeight),
                      first_slope_ / kSlopeRange, first_slope_ * kSlopeRange);
  slope_ = std::min(slope_, seconds / work);
  start_ = seconds - slope_ * work;
  for (double* sum : {&weight_, &work_, &seconds_, &squares_, &products_}) *sum *= kFading;
}

Split::Split(const HostSpeed& host, double link_expert_seconds)
    : further_row_(host.further_row), host_(host.start, host.expert), link_(kLinkStartSeconds, link_expert_seconds) {}

void Split::add(const LayerLoad& load) {
  if (load.host_experts > 0) {
    host_.add(load.host_experts + further_row_ * (load.host_jobs - load.host_experts), load.host_seconds);
  }
  if (load.fetches > 0 && load.device_seconds > 0) {
    link_.add(std::max(load.fetches - load.carried_misses, 0.0), load.device_seconds);
  }
}

void Split::update() {
  host_.update();
  link_.update();
}

kernels::SplitCosts Split::costs() const {
  return {.link_start = static_cast<float>(link_.start()),
          .link_expert = static_cast<float>(link_.slope()),
          .host_start = static_cast<float>(host_.start() + kHandOffSeconds),
          .host_expert = static_cast<float>(host_.slope()),
          .host_row = static_cast<float>(host_.slope() * further_row_)};
}

kernels::SplitCosts Split::fixed(double link_share) {
  return {.link_expert = static_cast<float>(1 - link_share), .host_expert = static_cast<float>(link_share)};
}

}  // namespace terrace::gpu
