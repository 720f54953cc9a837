#include "contract/selftest.h"

#include <algorithm>

#include "base/error.h"
#include "contract/cases.h"
#include "contract/planted.h"
#include "contract/sums.h"

namespace terrace::contract {
namespace {

/// A broken chip fails nearly every case, and the report must stay fit to paste.
constexpr size_t kMostFaultsShown = 40;

std::string fault_line(const Case& test_case, const Verdict& verdict) {
  return fmt::format("{} ({}): {}", test_case.name, name_of(verdict.gate), verdict.fault);
}

void add_controls(Report& report) {
  if (!narrow_sums_miss()) report.faults.emplace_back("the cases for true fp32 sums do not expose narrower sums");
  for (const auto& [flaw, gate, description] : kControls) {
    Report::Tally& tally = report.gates[static_cast<int>(gate)];
    ++tally.planted;
    if (rejects(gate, flaw)) {
      ++tally.caught;
    } else {
      report.faults.push_back(fmt::format("the gate for {} let through {}", name_of(gate), description));
    }
  }
}

void add_outcome(Report& report, const Case& test_case, const Outcome& outcome) {
  for (const Verdict& verdict : outcome.verdicts) {
    Report::Tally& tally = report.gates[static_cast<int>(verdict.gate)];
    ++tally.cases;
    if (verdict.fault.empty()) continue;
    ++tally.failed;
    report.faults.push_back(fault_line(test_case, verdict));
  }
  report.bound_used = std::max(report.bound_used, outcome.bound_used);
  report.most_threads = std::max(report.most_threads, outcome.most_threads);
  report.most_shared_bytes = std::max(report.most_shared_bytes, outcome.most_shared_bytes);
}

}  // namespace

Report selftest(const Target& target, const SelftestOptions& options) {
  std::vector<const Case*> chosen;
  for (const Case& test_case : cases()) {
    if (target.takes(test_case, options.form) && test_case.name.find(options.filter) != std::string::npos) {
      chosen.push_back(&test_case);
    }
  }
  if (chosen.empty()) fail("no case of this form has '{}' in its name", options.filter);

  Report report;
  add_controls(report);
  for (int done = 0; const Case* test_case : chosen) {
    if (options.progress) options.progress(test_case->name, done++, static_cast<int>(chosen.size()));
    add_outcome(report, *test_case, try_case(target, *test_case, options.form));
  }
  return report;
}

std::string describe(const Report& report) {
  std::string text = fmt::format("{:<20}{:>6}{:>8}{:>17}\n", "Gate", "Cases", "Failed", "Planted, caught");
  for (size_t i = 0; i < report.gates.size(); ++i) {
    const auto& [cases, failed, planted, caught] = report.gates[i];
    text +=
        fmt::format("{:<20}{:>6}{:>8}{:>17}\n", kGateNames[i], cases, failed, fmt::format("{}, {}", planted, caught));
  }
  text += "\n";
  if (report.bound_used > 0) text += fmt::format("Largest error:  {:.2g} of its bound\n", report.bound_used);
  if (report.most_threads > 0) {
    text += fmt::format("Largest blocks: {} threads, {} bytes of shared memory\n", report.most_threads,
                        report.most_shared_bytes);
  }
  const size_t shown = std::min(report.faults.size(), kMostFaultsShown);
  for (size_t i = 0; i < shown; ++i) text += fmt::format("FAULT {}\n", report.faults[i]);
  if (shown < report.faults.size()) text += fmt::format("and {} more faults\n", report.faults.size() - shown);
  return text;
}

std::string first_fault(const Target& target, const CacheUse& cache) {
  for (const Case& test_case : cases()) {
    if (test_case.kv != ops::KvType::f16 && test_case.kv != cache.kv) continue;
    if (test_case.resident_tokens > 0 && !cache.in_ram) continue;
    for (const Verdict& verdict : try_case(target, test_case, Form::brief).verdicts) {
      if (!verdict.fault.empty()) return fault_line(test_case, verdict);
    }
  }
  return {};
}

}  // namespace terrace::contract
