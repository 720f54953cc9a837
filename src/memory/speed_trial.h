#pragma once

namespace terrace {

/// Finds out whether an option makes steps faster, and keeps finding out. Now and then a step goes the other way than
/// the one before, and the two are compared, so that slow changes in the work or the machine cancel out.
class SpeedTrial {
 public:
  static constexpr int kFirstPairs = 16, kStepsPerPair = 16, kStepsPerPairOnceClear = 64;

  /// Whether the next step takes the option.
  bool is_on() const { return on_; }
  /// Steps are compared only if they have the same `size`.
  void add_step(int size, double seconds);

 private:
  bool on_ = true;
  double gain_ = 0;  ///< a fading sum of the logarithms of the time without the option over that with it
  int pairs_ = 0, steps_since_pair_ = 0;

  bool last_on_ = true;
  int last_size_ = 0;
  double last_seconds_ = 0;
};

}  // namespace terrace
