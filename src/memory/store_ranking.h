#pragma once

#include <cstdint>
#include <vector>

#include "ops/tiers.h"

namespace terrace {

/// Says which experts a store should keep: those that it was asked for often and lately. A device asks only for what
/// its cache lacks, so an expert that stays in that cache soon ranks last, and one that comes and goes ranks high.
class StoreRanking {
 public:
  /// Counts halve while so many experts are asked for, for each slot of the store.
  static constexpr double kHalfLifePerSlot = 2;
  /// But never in fewer tokens, or a small store would always drop just what the next token needs.
  static constexpr double kLeastHalfLifeTokens = 8;
  /// A prompt step counts as at most this many tokens.
  static constexpr int kPromptTokens = 32;

  StoreRanking() = default;
  /// Experts are numbered through all layers.
  StoreRanking(int experts, int slots, int experts_per_token);

  /// Ranks an expert below any that is used, by its `place` from 0 to 1.
  void favour(int expert, double place);
  void count(int expert, double uses);
  void set_on_device(int expert, bool on_device) { experts_[expert].on_device = on_device; }
  bool on_device(int expert) const { return experts_[expert].on_device; }
  /// If the device gives back what it has, that ranks last at once.
  void expect_write_backs() { written_back_ = true; }
  /// A prompt reads nearly every expert once, so one that it brought stays only if it counts twice what another does.
  void set_passing(int expert, bool passing) { experts_[expert].passing = passing; }

  /// The lowest goes first. It changes only by the calls above, and when an expert has been on the device for long.
  double rank(int expert) const;

 private:
  /// Times are in half-lives. A count is kept as the time at which it has fallen to 1, so that none has to be aged.
  struct Expert {
    double level = -32, last_use = -32;
    bool on_device = false, passing = false;
  };

  std::vector<Expert> experts_;
  double half_life_ = 1;  ///< in uses
  double now_ = 0;
  bool written_back_ = false;
};

}  // namespace terrace
