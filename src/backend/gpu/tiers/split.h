#pragma once

#include "backend/gpu/kernels/tier_arguments.h"

namespace terrace::gpu {

/// A straight line through recent timings: seconds against an amount of work.
class Trend {
 public:
  /// What holds until there are timings, and again long after them.
  Trend(double start, double slope) : first_start_(start), first_slope_(slope), start_(start), slope_(slope) {}

  void add(double work, double seconds);
  /// Takes in what was added, and lets it fade a little.
  void update();

  double start() const { return start_; }
  double slope() const { return slope_; }

 private:
  double first_start_, first_slope_, start_, slope_;
  double weight_ = 0, work_ = 0, seconds_ = 0, squares_ = 0, products_ = 0;  ///< sums
};

/// What the host takes for experts of one kind.
struct HostSpeed {
  double start = 0, expert = 0;  ///< seconds for a call, and for each of its experts
  double further_row = 0;        ///< as a share of `expert`
};

/// What one layer's misses took in a decode step.
struct LayerLoad {
  int layer = 0;
  int fetches = 0, host_experts = 0, host_jobs = 0;
  double carried = 0, carried_misses = 0;  ///< see `kernels::LayerReport`
  double host_seconds = 0;
  double device_seconds = 0;   ///< from the request until the fetches had ended
  double waiting_seconds = 0;  ///< from then until the host's results were in
};

/// Learns what a pool's misses cost on either side. That depends on the tensor types, on the rows of a step, on whether
/// the link and the cores compete for RAM, and on what else the machine is doing.
class Split {
 public:
  /// It starts from what each side took alone.
  Split(const HostSpeed& host, double link_expert_seconds);

  void add(const LayerLoad& load);
  /// Called after each step that added some.
  void update();

  kernels::SplitCosts costs() const;
  /// Costs by which the link takes this share of the misses.
  static kernels::SplitCosts fixed(double link_share);

 private:
  double further_row_;
  Trend host_, link_;
};

}  // namespace terrace::gpu
