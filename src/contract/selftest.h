#pragma once

#include "contract/trial.h"

namespace terrace::contract {

struct Report {
  struct Tally {
    int cases = 0, failed = 0, planted = 0, caught = 0;
  };

  std::array<Tally, kGateNames.size()> gates;
  std::vector<std::string> faults;  ///< a line each
  double bound_used = 0;
  int most_threads = 0;
  int64_t most_shared_bytes = 0;
};

struct SelftestOptions {
  Form form = Form::full;
  std::string filter;  ///< only the cases that have this in their name
  std::function<void(std::string_view next_case, int done, int total)> progress;
};

/// Runs the cases and the planted kernels. A planted kernel that passes is a fault.
Report selftest(const Target& target, const SelftestOptions& options);

/// A table of the gates and the faults, as plain text.
std::string describe(const Report& report);

/// The first fault in the brief form, or nothing.
std::string first_fault(const Target& target, const CacheUse& cache = {});

}  // namespace terrace::contract
