#include "tune/search.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace terrace::tune {
namespace {

/// A way must save this share of the step in each of `kDuels` turns, or noise would choose.
constexpr double kLeastGain = 0.003;
constexpr int kDuels = 3;

double least_seconds(const Step& step) {
  constexpr int kLeastRuns = 2, kMostRuns = 16;
  constexpr double kEnoughSeconds = 0.02;
  double least = step.seconds(), spent = least;
  for (int runs = 1; runs < kLeastRuns || (runs < kMostRuns && spent < kEnoughSeconds); ++runs) {
    const double seconds = step.seconds();
    least = std::min(least, seconds);
    spent += seconds;
  }
  return least;
}

bool gains(double seconds, double rival_seconds) { return seconds < (1 - kLeastGain) * rival_seconds; }

std::string contract_fault(const ContractCheck& check, const std::string& kind, int way) {
  const auto everywhere = std::make_shared<gpu::Tuning>();
  everywhere->choose_everywhere(kind, way);
  if (const std::string fault = check(everywhere); !fault.empty()) return "it fails the contract: " + fault;
  for (const auto& [site, ways] : everywhere->take_met()) {
    if (site.kind == kind && way < ways) return {};
  }
  return "no case of the contract takes it";
}

}  // namespace

Findings Search::tune(const Step& step) {
  tuning_.take_met();
  step.logits();
  std::map<gpu::Site, int> sites = tuning_.take_met();
  std::erase_if(sites, [&](const auto& entry) { return !decided_.insert(entry.first).second; });
  for (const auto& [site, ways] : sites) tuning_.choose(site, 0);

  const std::vector<float> expected = step.logits();
  Findings findings;
  findings.sites = static_cast<int>(sites.size());
  std::map<gpu::Site, int> changes;
  for (const auto& [site, ways] : sites) {
    int best = 0;
    double best_seconds = time(step, site, best);
    for (int way = 1; way < ways; ++way, ++findings.candidates) {
      if (const std::string reason = fault(step, expected, site, way); !reason.empty()) {
        findings.rejections.push_back(fmt::format("way {} of {} {}: {}", way, site.kind, site.sizes, reason));
      } else if (const double seconds = least_seconds(step);
                 gains(seconds, best_seconds) && is_faster(step, site, way, best)) {
        best = way;
        best_seconds = seconds;
      }
    }
    tuning_.choose(site, best);
    if (best != 0) changes[site] = best;
  }
  confirm(step, changes, findings);
  return findings;
}

/// Among hundreds of candidates a few win their turns by luck, and a card's speed drifts during the search.
void Search::confirm(const Step& step, const std::map<gpu::Site, int>& changes, Findings& findings) {
  const auto time_with = [&](bool changed) {
    for (const auto& [site, way] : changes) tuning_.choose(site, changed ? way : 0);
    return least_seconds(step);
  };
  double before = time_with(false), after = INFINITY;
  for (int duel = 0; !changes.empty() && duel < kDuels; ++duel) {
    after = std::min(after, time_with(true));
    before = std::min(before, time_with(false));
  }
  findings.seconds_before = findings.seconds_after = before;
  if (!gains(after, before)) return;
  for (const auto& [site, way] : changes) tuning_.choose(site, way);
  findings.changed_sites = static_cast<int>(changes.size());
  findings.seconds_after = after;
}

double Search::time(const Step& step, const gpu::Site& site, int way) {
  tuning_.choose(site, way);
  return least_seconds(step);
}

bool Search::is_faster(const Step& step, const gpu::Site& site, int way, int rival) {
  for (int duel = 0; duel < kDuels; ++duel) {
    const double rival_seconds = time(step, site, rival);
    if (!gains(time(step, site, way), rival_seconds)) return false;
  }
  return true;
}

std::string Search::fault(const Step& step, const std::vector<float>& expected, const gpu::Site& site, int way) try {
  tuning_.choose(site, way);
  const std::vector<float> logits = step.logits();
  return std::memcmp(logits.data(), expected.data(), expected.size() * sizeof(float)) == 0 ? ""
                                                                                           : "it changes the logits";
} catch (const Error& error) {
  return error.what();
}

std::vector<std::string> drop_faulty_ways(gpu::Tuning& tuning, const ContractCheck& check) {
  std::map<std::pair<std::string, int>, std::vector<gpu::Site>> users;
  for (const auto& [site, way] : tuning.chosen()) users[{site.kind, way}].push_back(site);
  std::vector<std::string> rejections;
  for (const auto& [choice, sites] : users) {
    const auto& [kind, way] = choice;
    const std::string reason = contract_fault(check, kind, way);
    if (reason.empty()) continue;
    rejections.push_back(fmt::format("way {} of {}: {}", way, kind, reason));
    for (const gpu::Site& site : sites) tuning.choose(site, 0);
  }
  return rejections;
}

}  // namespace terrace::tune
