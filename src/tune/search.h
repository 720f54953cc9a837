#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "backend/gpu/tuning.h"

namespace terrace::tune {

/// One step of a model, which can be run again and again under a `Tuning`.
struct Step {
  std::function<std::vector<float>()> logits;
  std::function<double()> seconds;
};

struct Findings {
  int sites = 0, candidates = 0, changed_sites = 0;
  double seconds_before = 0, seconds_after = 0;
  std::vector<std::string> rejections;  ///< a line each
};

/// Chooses the way of each site by the time of a whole step, since a kernel also speeds or slows those that it
/// overlaps. A way that fails, or changes a byte of the logits, is rejected.
class Search {
 public:
  /// The ways that `tuning` already has stay, at the sites that no step meets.
  explicit Search(gpu::Tuning& tuning) : tuning_(tuning) {}

  /// Decides the step's sites, but for those of earlier steps.
  Findings tune(const Step& step);

 private:
  /// The step's least time with `way` at `site`, which it leaves chosen.
  double time(const Step& step, const gpu::Site& site, int way);
  /// Keeps the changes only if together they beat the default rules.
  void confirm(const Step& step, const std::map<gpu::Site, int>& changes, Findings& findings);
  bool is_faster(const Step& step, const gpu::Site& site, int way, int rival);
  std::string fault(const Step& step, const std::vector<float>& expected, const gpu::Site& site, int way);

  gpu::Tuning& tuning_;
  std::set<gpu::Site> decided_;
};

/// Runs the kernel contract on devices that use this tuning, and returns its first fault, or nothing.
using ContractCheck = std::function<std::string(const std::shared_ptr<gpu::Tuning>&)>;

/// Checks each chosen way at every site of its kind, and gives back to the default rule the sites whose way fails or
/// that the contract does not reach. Returns a line for each such way.
std::vector<std::string> drop_faulty_ways(gpu::Tuning& tuning, const ContractCheck& check);

}  // namespace terrace::tune
