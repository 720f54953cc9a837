#include "memory/speed_trial.h"

#include <algorithm>
#include <cmath>

namespace terrace {
namespace {

/// One step that stalls must not outweigh many.
constexpr double kMostGain = 0.5, kFading = 0.97;
/// So many standard errors.
constexpr double kClearGain = 2.5;

double log_ratio(double a, double b) { return std::clamp(std::log(a / b), -kMostGain, kMostGain); }

}  // namespace

void SpeedTrial::learn_load(const Step& first, const Step& second) {
  const double more = second.load - first.load;
  joint_ = kFading * joint_ + more * log_ratio(second.seconds, first.seconds);
  spread_ = kFading * spread_ + more * more + (1 - kFading);
}

void SpeedTrial::compare(const Step& with, const Step& without) {
  const double by_load = joint_ / spread_ * (without.load - with.load);
  const double gain = log_ratio(without.seconds, with.seconds * std::exp(by_load));
  gain_ = kFading * gain_ + gain;
  squared_gain_ = kFading * kFading * squared_gain_ + gain * gain;
  pairs_ = std::min(pairs_ + 1, +kFirstPairs);
  steps_since_pair_ = 0;
}

void SpeedTrial::add_step(int size, double seconds, double load) {
  const Step step{on_, size, seconds, load};
  ++steps_since_pair_;
  if (size == last_.size && std::min(seconds, last_.seconds) > 0) {
    learn_load(last_, step);
    if (step.on != last_.on && steps_since_pair_ > 1) step.on ? compare(step, last_) : compare(last_, step);
  }
  last_ = step;
  // A step that goes the other way costs what there is to gain.
  const bool is_clear = std::abs(gain_) > kClearGain * std::sqrt(squared_gain_);
  const int steps_per_pair = is_clear ? kStepsPerPairOnceClear : pairs_ < kFirstPairs ? 2 : kStepsPerPair;
  on_ = steps_since_pair_ >= steps_per_pair - 1 ? !on_ : gain_ > 0;
}

}  // namespace terrace
