#include "engine/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"

namespace terrace {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

std::vector<float> random_logits(size_t size) {
  std::mt19937 random(7);
  std::vector<float> logits(size);
  // In steps of 1/8, so that there are ties.
  for (float& logit : logits) logit = std::round(std::normal_distribution<float>(0, 16)(random)) / 8;
  return logits;
}

/// The definition, by a full sort in double precision.
std::vector<double> probabilities(const std::vector<float>& logits, const Sampling& sampling) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return logits[a] > logits[b]; });
  if (sampling.top_k > 0) order.resize(std::min<size_t>(order.size(), sampling.top_k));
  const auto weight = [&](size_t id) { return std::exp(double{logits[id] - logits[order[0]]} / sampling.temperature); };
  double total = 0;
  for (const size_t id : order) total += weight(id);

  std::vector<double> result(logits.size());
  double kept = 0;
  for (const size_t id : order) {
    if (kept > 0 && (kept >= sampling.top_p * total || weight(id) < sampling.min_p)) break;
    kept += result[id] = weight(id);
  }
  for (double& probability : result) probability /= kept;
  return result;
}

/// Each count must be within five standard deviations, and a token that is cut off must never come.
void expect_frequencies(const std::vector<int>& counts, const std::vector<double>& expected) {
  const double draws = std::accumulate(counts.begin(), counts.end(), 0);
  for (size_t id = 0; id < counts.size(); ++id) {
    const double p = expected[id];
    EXPECT_NEAR(counts[id], draws * p, p == 0 ? 0 : 5 * std::sqrt(draws * p * (1 - p)) + 1) << "token " << id;
  }
}

TEST(Sampler, DrawsFromTheDefinedDistribution) {
  const std::vector<float> logits = random_logits(150);
  const std::vector<Sampling> cases = {
      {.temperature = 1},
      {.temperature = 0.5F},
      {.temperature = 2, .top_k = 7},
      {.temperature = 1, .top_k = 1000},
      {.temperature = 1, .top_p = 0.8F},
      {.temperature = 1, .top_p = 0},
      {.temperature = 3, .top_p = 0.3F},
      {.temperature = 1, .min_p = 0.1F},
      {.temperature = 1, .min_p = 1},
      {.temperature = 1.5F, .top_k = 20, .top_p = 0.9F, .min_p = 0.05F},
      {.temperature = 1e-30F},
  };
  for (size_t index = 0; index < cases.size(); ++index) {
    SCOPED_TRACE(index);
    Sampler sampler(cases[index], {});
    std::vector<int> counts(logits.size());
    for (int position = 0; position < 10000; ++position) ++counts.at(sampler.choose(logits, position).value());
    expect_frequencies(counts, probabilities(logits, cases[index]));
  }
}

TEST(Sampler, NearbySeedsAndPositionsAreIndependent) {
  const std::vector<float> logits(4);
  const auto draw = [&](uint64_t seed, int position) {
    return Sampler({.temperature = 1, .seed = seed}, {}).choose(logits, position).value();
  };
  std::vector<int> counts(64);
  for (int seed = 0; seed < 20000; ++seed) ++counts[16 * draw(seed, 5) + 4 * draw(seed, 6) + draw(seed + 1, 5)];
  expect_frequencies(counts, std::vector<double>(64, 1.0 / 64));
}

TEST(Sampler, ADrawDoesNotDependOnEarlierOnes) {
  const std::vector<float> logits = random_logits(1000);
  const Sampling sampling{.temperature = 2, .top_k = 50, .top_p = 0.9F, .seed = 3};
  Sampler used(sampling, {});
  for (int position = 50; position >= 0; --position) {
    EXPECT_EQ(used.choose(logits, position), Sampler(sampling, {}).choose(logits, position));
  }
}

TEST(Sampler, TiesGoToTheLowerId) {
  std::vector<float> logits(248320);
  logits[248319] = logits[70000] = logits[90] = 1;
  EXPECT_EQ(Sampler({}, {}).choose(logits, 0), 90);
  Sampler sampler({.temperature = 1, .top_k = 2}, {});
  for (int position = 0; position < 50; ++position) {
    EXPECT_THAT(sampler.choose(logits, position).value(), testing::AnyOf(90, 70000));
  }
}

std::vector<int32_t> greedy_reply(const Sampling& sampling, const std::vector<float>& logits, int length) {
  const std::vector<int32_t> prompt = {0};
  Sampler sampler(sampling, prompt);
  EXPECT_FALSE(sampler.is_greedy());
  std::vector<int32_t> reply;
  for (int position = 0; position < length; ++position) {
    sampler.accept(reply.emplace_back(sampler.choose(logits, position).value()));
  }
  return reply;
}

TEST(Sampler, AppliesPenalties) {
  using testing::ElementsAre;
  EXPECT_THAT(greedy_reply({.repeat_penalty = 2}, {4, 3, 1}, 3), ElementsAre(1, 0, 0));
  EXPECT_THAT(greedy_reply({.repeat_penalty = 2}, {-2, -3, -5}, 3), ElementsAre(1, 0, 0));
  EXPECT_THAT(greedy_reply({.presence_penalty = 1.5F}, {4, 3, 1}, 5), ElementsAre(0, 1, 0, 0, 0));
  EXPECT_THAT(greedy_reply({.frequency_penalty = 1.25F}, {4, 3, 1}, 6), ElementsAre(0, 1, 0, 1, 0, 2));
}

TEST(Sampler, NoPenaltyPassesForBadLogits) {
  using testing::ElementsAre;
  EXPECT_THAT(greedy_reply({.repeat_penalty = 1e-38F}, {9, 10, 1}, 2), ElementsAre(0, 0));
  EXPECT_THAT(greedy_reply({.frequency_penalty = -3e38F}, {3, 4, 1}, 4), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(greedy_reply({.presence_penalty = 3e38F, .frequency_penalty = 3e38F}, {3, 4}, 4),
              ElementsAre(1, 0, 0, 0));
}

TEST(Sampler, GivesNoTokenForBadLogits) {
  for (const Sampling& sampling : {Sampling{}, Sampling{.temperature = 1}, Sampling{.temperature = 1, .top_k = 3}}) {
    Sampler sampler(sampling, {});
    for (const float bad : {kNan, kInfinity}) {
      for (size_t id = 0; id < 100; ++id) {
        std::vector<float> logits = random_logits(100);
        logits[id] = bad;
        EXPECT_EQ(sampler.choose(logits, 0), std::nullopt);
      }
    }
    std::vector<float> masked(100, -kInfinity);
    EXPECT_EQ(sampler.choose(masked, 0), std::nullopt);
    masked[42] = -1e30F;
    EXPECT_EQ(sampler.choose(masked, 0), 42);
  }
}

TEST(Sampler, RefusesValuesOutOfRange) {
  const std::vector<Sampling> cases = {{.repeat_penalty = 0}, {.presence_penalty = kNan},
                                       {.temperature = -1},   {.frequency_penalty = kInfinity},
                                       {.top_k = -1},         {.top_p = 1.5F},
                                       {.min_p = -0.1F}};
  for (const Sampling& sampling : cases) EXPECT_THROW(validate(sampling), Error);
}

TEST(Sampler, LeadersGiveTheSameTokenOrNone) {
  const std::vector<float> logits = random_logits(5000);
  std::vector<ops::Leader> leaders;
  for (int32_t token = 4999; token >= 0; --token) {
    if (logits[token] > 4.3F) leaders.push_back({logits[token], token});
  }
  ASSERT_GE(std::ssize(leaders), ops::kLeaders);
  const std::vector<uint32_t> even(5000 / 32, 0x55555555);
  int settled = 0, unsettled = 0;
  for (const Sampling& sampling : std::initializer_list<Sampling>{
           {.temperature = 1, .top_k = 20, .top_p = 0.9F},
           {.presence_penalty = 1.5F, .temperature = 0.7F, .top_k = 20, .min_p = 0.1F},
           {.repeat_penalty = 1.2F, .frequency_penalty = 0.1F},
           {.presence_penalty = -9, .temperature = 1, .top_k = 5},
       }) {
    Sampler sampler(sampling, std::vector<int32_t>{1, 2, 3});
    sampler.accept(7);
    for (int position = 0; position < 200; ++position) {
      const std::span<const uint32_t> allowed = std::span(even).first(position % 2 * even.size());
      const std::optional<int32_t> quick = sampler.choose_among(leaders, position, allowed);
      const int32_t token = sampler.choose(logits, position, allowed).value();
      ASSERT_EQ(quick.value_or(token), token);
      ++(quick ? settled : unsettled);
      sampler.accept(token);
    }
  }
  EXPECT_GT(settled, 300);
  EXPECT_GT(unsettled, 200);
}

}  // namespace
}  // namespace terrace
