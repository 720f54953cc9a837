#include "memory/expert_cache.h"

#include <gmock/gmock.h>

#include <limits>
#include <map>
#include <random>
#include <set>

namespace terrace {
namespace {

using ops::ExpertId;
using ops::ExpertUse;
using enum ops::StepKind;
using Key = std::pair<int, int>;
using testing::ElementsAre;

Key key(ExpertId id) { return {id.layer, id.expert}; }

/// Does what the policy says, as a device would, and checks the rules of ops/tiers.h.
struct Rig {
  Rig(ops::CacheShape cache_shape, int experts_per_token, std::vector<float> history = {})
      : shape(std::move(cache_shape)), policy(experts_per_token, std::move(history)) {
    std::vector<int> filled(shape.room.size());
    for (const ExpertId id : policy.start(shape)) {
      EXPECT_TRUE(held.insert(key(id)).second);
      ++filled[shape.layers[id.layer].pool];
    }
    EXPECT_EQ(filled, shape.room);
  }

  /// Returns how many copies the policy asked for.
  int step(ops::StepKind kind, const std::vector<ExpertUse>& uses, int most_copies,
           const std::vector<ExpertId>& arrived = {}, const std::vector<ops::RouterRow>& rows = {}) {
    for (const ExpertId id : arrived) held.insert(key(id));
    policy.note({kind, uses, arrived});
    if (kind == draft) return 0;
    const ops::CacheChanges& changes = policy.adapt(rows, most_copies, shape.room);
    apply(changes);
    EXPECT_LE(std::ssize(changes.admitted), most_copies);
    return static_cast<int>(changes.admitted.size());
  }

  void apply(const ops::CacheChanges& changes) {
    std::set<Key> named;
    for (const ExpertId id : changes.evicted) EXPECT_TRUE(named.insert(key(id)).second && held.erase(key(id)) == 1);
    for (const ExpertId id : changes.admitted) EXPECT_TRUE(named.insert(key(id)).second && held.insert(key(id)).second);
    std::vector<int> left = shape.room;
    for (const Key& expert : held) --left[shape.layers[expert.first].pool];
    EXPECT_THAT(left, testing::Each(testing::Ge(0)));
  }

  ops::CacheShape shape;
  ExpertCache policy;
  std::set<Key> held;
};

TEST(ExpertCache, StartsEvenlyOverTheLayersOrFromHistory) {
  const ops::CacheShape shape{{{3, 0}, {3, 1}, {3, 0}}, {4, 1}};
  EXPECT_THAT(Rig(shape, 3).held, ElementsAre(Key{0, 0}, Key{0, 1}, Key{1, 0}, Key{2, 0}, Key{2, 1}));
  EXPECT_THAT(Rig(shape, 3, {5, 6, 7, 0, 0, 1, 0, 9, 2}).held,
              ElementsAre(Key{0, 0}, Key{0, 1}, Key{0, 2}, Key{1, 2}, Key{2, 1}));
}

TEST(ExpertCache, AgreesWithPlainScoresWhileItsRoomChanges) {
  constexpr int kLayers = 4, kExperts = 12;
  constexpr double kRounding = 1 + 1e-5;  // it counts in floats
  Rig rig({{{kExperts, 0}, {kExperts, 1}, {kExperts, 0}, {kExperts, 2}}, {9, 3, 0}}, 2 * kLayers);
  std::map<Key, double> recent, lasting, counts;
  std::mt19937 random(1);
  int swaps = 0;
  for (int step = 0; step < 600; ++step) {
    if (step % 10 == 9) rig.shape.room[0] = static_cast<int>(1 + random() % 12);
    for (auto& [expert, count] : recent) count *= ExpertCache::kRecentDecay;
    for (auto& [expert, count] : lasting) count *= ExpertCache::kLastingDecay;
    std::vector<ExpertUse> uses;
    std::vector<ExpertId> arrived;
    for (int layer = 0; layer < kLayers; ++layer) {
      for (const int half : {0, 1}) {
        const ExpertId id{layer, static_cast<int>(step / 50 + random() % 3) % 6 * 2 + half};
        uses.push_back({id, static_cast<int>(1 + random() % 2)});
        recent[key(id)] += uses.back().rows;
        lasting[key(id)] += ExpertCache::kLastingWeight * static_cast<float>(uses.back().rows);
        if (!rig.held.contains(key(id)) && random() % 2 == 0) arrived.push_back(id);
      }
    }
    for (const auto& [expert, count] : recent) counts[expert] = count + lasting[expert];
    std::set<Key> before = rig.held;
    for (const ExpertId id : arrived) before.insert(key(id));
    const int most_copies = step % 2 == 0 ? 1 : 100;
    swaps += rig.step(decode, uses, most_copies, arrived);

    std::map<int, double> lowest = {{0, 1e9}, {1, 1e9}, {2, 1e9}};
    const auto lowest_beside = [&](Key expert) -> double& { return lowest[rig.shape.layers[expert.first].pool]; };
    for (const Key& expert : rig.held) lowest_beside(expert) = std::min(lowest_beside(expert), counts[expert]);
    for (const Key& expert : before) {
      if (rig.held.contains(expert)) continue;
      ASSERT_LE(counts[expert], lowest_beside(expert) * kRounding) << "evicted at step " << step;
    }
    for (const auto& [id, rows] : uses) {
      if (rig.held.contains(key(id)) || most_copies == 1) continue;
      ASSERT_LE(counts[key(id)], ExpertCache::kCopyMargin * lowest_beside(key(id)) * kRounding) << "at step " << step;
    }
  }
  EXPECT_GT(swaps, 100);
}

TEST(ExpertCache, SpendsItsCopiesOnTheMostUsed) {
  Rig rig({{{8, 0}}, {2}}, 3);
  EXPECT_EQ(rig.step(decode, {{{0, 5}, 1}, {{0, 6}, 1}, {{0, 0}, 1}}, 0), 0);
  EXPECT_EQ(rig.step(decode, {{{0, 4}, 1}, {{0, 6}, 1}, {{0, 0}, 1}}, 1), 1);
  EXPECT_THAT(rig.held, ElementsAre(Key{0, 0}, Key{0, 6}));
}

TEST(ExpertCache, FillsNewRoomAndThenKeepsTheMostUsed) {
  Rig rig({{{8, 0}}, {1}}, 3);
  rig.shape.room = {4};
  EXPECT_EQ(rig.step(decode, {{{0, 5}, 1}, {{0, 6}, 3}, {{0, 7}, 2}}, 8), 3);
  rig.shape.room = {2};
  rig.apply(rig.policy.shrink(rig.shape.room));
  EXPECT_THAT(rig.held, ElementsAre(Key{0, 6}, Key{0, 7}));
}

TEST(ExpertCache, AHabitOutlastsALaterChanceUse) {
  Rig rig({{{8, 0}}, {3}}, 1);
  for (int step = 0; step < 20; ++step) rig.step(decode, {{{0, 0}, 1}}, 0);
  for (int step = 0; step < 30; ++step) rig.step(decode, {{{0, step == 20 ? 1 : 2}, 1}}, 0);
  rig.step(decode, {{{0, 3}, 1}}, 1);
  EXPECT_THAT(rig.held, ElementsAre(Key{0, 0}, Key{0, 2}, Key{0, 3}));
}

TEST(ExpertCache, DraftStepsAgeNothing) {
  Rig rig({{{4, 0}, {4, 0}}, {2}}, 2);
  rig.step(decode, {{{0, 0}, 2}}, 0);
  for (int step = 0; step < 20; ++step) rig.step(draft, {{{1, 0}, 1}}, 0);
  rig.step(decode, {{{1, 1}, 1}}, 0, {{1, 1}});
  EXPECT_THAT(rig.held, ElementsAre(Key{0, 0}, Key{1, 0}));
}

TEST(ExpertCache, APromptFillsIdleSlotsAndSparesBusyOnes) {
  Rig rig({{{64, 0}}, {4}}, 2);
  for (int step = 0; step < 3; ++step) rig.step(decode, {{{0, 0}, 1}, {{0, 1}, 1}}, 0);
  std::vector<ExpertUse> uses;
  for (int expert = 4; expert < 64; ++expert) uses.push_back({{0, expert}, expert / 2 == 20 ? 500 : 50});
  rig.step(prompt, uses, 64);
  EXPECT_THAT(rig.held, ElementsAre(Key{0, 0}, Key{0, 1}, Key{0, 40}, Key{0, 41}));
}

TEST(ExpertCache, BringsInWhatARouterNearlyChoseWhateverItsScale) {
  for (const auto& [scale, shift] : {std::pair{1.0F, 0.0F}, {1e-3F, 0.0F}, {50.0F, -900.0F}}) {
    Rig rig({{{8, 0}}, {3}}, 1);
    std::vector<float> logits = {5, 0, 0, 0, 1, 4.9F, 0, 4};
    for (float& logit : logits) logit = logit * scale + shift;
    EXPECT_EQ(rig.step(decode, {{{0, 0}, 1}}, 8, {}, {{0, 1, logits}}), 2);
    EXPECT_THAT(rig.held, ElementsAre(Key{0, 0}, Key{0, 5}, Key{0, 7}));
  }
}

TEST(ExpertCache, IgnoresLogitsThatSayNothing) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const float odd : {0.0F, kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN()}) {
    Rig rig({{{4, 0}}, {1}}, 1);
    const std::vector<float> logits = {0, 0, odd, 0};
    EXPECT_EQ(rig.step(decode, {{{0, 0}, 1}}, 4, {}, {{0, 1, logits}}), 0);
    rig.step(decode, {{{0, 3}, 2}}, 4);
    EXPECT_THAT(rig.held, ElementsAre(Key{0, 3}));
  }
}

TEST(ExpertCache, HistoryGrowsWithUseAndFadesBetweenRuns) {
  constexpr float kTokens = ExpertCache::kHistoryTokens;
  Rig rig({{{3, 0}}, {1}}, 1, {3 * kTokens, kTokens, 0});
  rig.step(decode, {{{0, 2}, 2}}, 1);
  EXPECT_THAT(rig.policy.history(), ElementsAre(0.75F * kTokens, 0.25F * kTokens, 2));
  EXPECT_THAT(rig.held, ElementsAre(Key{0, 2}));
}

}  // namespace
}  // namespace terrace
