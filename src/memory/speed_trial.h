#pragma once

namespace terrace {

/// Finds out whether an option makes steps faster, and keeps finding out. Now and then a step goes the other way than
/// the one before, and the two are compared, so that slow changes in the work or the machine cancel out.
class SpeedTrial {
 public:
  static constexpr int kFirstPairs = 16, kStepsPerPair = 16, kStepsPerPairOnceClear = 64;

  /// Whether the next step takes the option.
  bool is_on() const { return on_; }
  /// Steps are compared only if they have the same `size`, and as if they had the same `load`.
  void add_step(int size, double seconds, double load = 0);

 private:
  struct Step {
    bool on = true;
    int size = 0;
    double seconds = 0, load = 0;
  };

  /// From neighbours of the same size. The second is the later.
  void learn_load(const Step& first, const Step& second);
  void compare(const Step& with, const Step& without);

  bool on_ = true;
  Step last_;
  int pairs_ = 0, steps_since_pair_ = 0;
  /// Fading sums: of the logarithms of the time without the option over that with it, and of their squares.
  double gain_ = 0, squared_gain_ = 0;
  /// Likewise, of the differences between neighbours: in load times those in time, and in load squared.
  double joint_ = 0, spread_ = 1;
};

}  // namespace terrace
