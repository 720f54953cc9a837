#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/tiers.h"

namespace terrace {

/// Keeps the experts with the highest scores, ranked across all the layers that share a pool of slots. A score is two
/// decayed counts of use: one for the last few tokens, and a lighter one for the conversation. An expert that a router
/// nearly chose is likely to be chosen soon, so that counts too.
class ExpertCache final : public ops::CachePolicy {
 public:
  /// What is left of each count after a step of the trunk.
  static constexpr float kRecentDecay = 0.8F, kLastingDecay = 0.99F;
  /// What a use adds to the lasting count. It adds 1 to the recent one.
  static constexpr float kLastingWeight = 0.03F;
  /// For each expert that a row uses, this much is shared out by the squares of its logits' excess over their mean.
  static constexpr float kLogitsWeight = 3;
  /// A prompt step is one token to the recent count, and at most this many to the lasting one.
  static constexpr int kPromptTokens = 32;
  /// A copy takes time on the link, so the expert must have this many times the score of the one that it replaces.
  static constexpr float kCopyMargin = 1.5F;
  /// `history` weighs as at most this many tokens, so that old habits fade.
  static constexpr double kHistoryTokens = 16384;

  /// A token is routed to `experts_per_token` experts, over all layers. `history` is empty, or an earlier `history()`.
  explicit ExpertCache(int experts_per_token, std::vector<float> history = {});

  std::vector<ops::ExpertId> start(const ops::CacheShape& shape) override;
  void note(const ops::CacheStep& step) override;
  const ops::CacheChanges& adapt(std::span<const ops::RouterRow> rows, int most_copies,
                                 std::span<const int> room) override;
  const ops::CacheChanges& shrink(std::span<const int> room) override;

  /// Each expert's uses in this run and earlier ones, layer after layer. They choose the next run's first contents.
  std::vector<float> history() const;

 private:
  struct Counts {
    float recent = 0, lasting = 0;

    float score() const { return recent + lasting; }
    void add(float uses, float tokens = 1) {
      recent += uses;
      lasting += kLastingWeight * tokens * uses;
    }
  };

  struct Ranked {
    float score;
    ops::ExpertId id;
  };

  struct Layer {
    int first, experts, pool;
  };

  struct Pool {
    int held = 0;
    std::vector<Ranked> lowest;  ///< ends with those that it may have to evict now, the next one last
  };

  int index_of(ops::ExpertId id) const { return layers_[id.layer].first + id.expert; }
  Pool& pool_of(ops::ExpertId id) { return pools_[layers_[id.layer].pool]; }
  void count_logits(const ops::RouterRow& row);
  /// Adds the pool's experts that are held, or those that are not.
  void list(int pool, bool held, std::vector<Ranked>& listed) const;
  /// Evicts until each pool is within its room, and lists the `more` that would be next.
  void make_room(std::span<const int> room, int more);
  void evict_lowest(Pool& pool);
  void hold(ops::ExpertId id);

  int experts_per_token_;
  std::vector<float> earlier_;
  std::vector<Layer> layers_;
  std::vector<Pool> pools_;
  std::vector<Counts> counts_;  ///< by expert, as are the next two
  std::vector<uint8_t> held_;
  std::vector<double> totals_;

  std::vector<Ranked> challengers_;
  ops::CacheChanges changes_;
};

}  // namespace terrace
