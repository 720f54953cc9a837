#include "memory/speed_trial.h"

#include <algorithm>
#include <cmath>

namespace terrace {

void SpeedTrial::add_step(int size, double seconds) {
  // One step that stalls must not outweigh many.
  constexpr double kMostGain = 0.5, kFading = 0.97;
  // The more there is to gain, the more a step that goes the other way costs.
  constexpr double kClearGain = 3;
  ++steps_since_pair_;
  if (on_ != last_on_ && size == last_size_ && steps_since_pair_ > 1 && std::min(seconds, last_seconds_) > 0) {
    const double gain = std::log(on_ ? last_seconds_ / seconds : seconds / last_seconds_);
    gain_ = kFading * gain_ + std::clamp(gain, -kMostGain, kMostGain);
    pairs_ = std::min(pairs_ + 1, +kFirstPairs);
    steps_since_pair_ = 0;
  }
  last_on_ = on_;
  last_size_ = size;
  last_seconds_ = seconds;
  const int steps_per_pair = std::abs(gain_) > kClearGain ? kStepsPerPairOnceClear
                             : pairs_ < kFirstPairs       ? 2
                                                          : kStepsPerPair;
  const bool tries = steps_since_pair_ >= steps_per_pair - 1;
  on_ = tries ? !on_ : gain_ > 0;
}

}  // namespace terrace
