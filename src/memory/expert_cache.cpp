#include "memory/expert_cache.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

namespace terrace {
namespace {

/// Keeps counts from decaying into subnormal numbers, which are slow.
constexpr float kLeastCount = 1e-20F;

/// Ties alternate between the layers, which spreads a cache that knows nothing evenly over them.
constexpr auto kHighestFirst = [](const auto& a, const auto& b) {
  return std::tie(b.score, a.id.expert, a.id.layer) < std::tie(a.score, b.id.expert, b.id.layer);
};

}  // namespace

ExpertCache::ExpertCache(int experts_per_token, std::vector<float> history)
    : experts_per_token_(experts_per_token), earlier_(std::move(history)) {}

std::vector<ops::ExpertId> ExpertCache::start(const ops::CacheShape& shape) {
  int count = 0;
  for (const auto& [experts, pool] : shape.layers)
    layers_.push_back({std::exchange(count, count + experts), experts, pool});
  earlier_.resize(count);
  held_.resize(count);
  challengers_.reserve(count);
  changes_.evicted.reserve(count);
  changes_.admitted.reserve(count);

  // History starts as each expert's uses a token, so the first real use outranks it.
  const double tokens = std::max(1.0, std::accumulate(earlier_.begin(), earlier_.end(), 0.0) / experts_per_token_);
  for (const float total : earlier_) {
    counts_.push_back({.lasting = static_cast<float>(total / tokens)});
    totals_.push_back(total * std::min(1.0, kHistoryTokens / tokens));
  }

  pools_.resize(shape.room.size());
  std::vector<ops::ExpertId> contents;
  for (int p = 0; p < std::ssize(pools_); ++p) {
    list(p, false, pools_[p].lowest);
    std::ranges::sort(pools_[p].lowest, kHighestFirst);
    for (const Ranked& entry : std::span(pools_[p].lowest).first(shape.room[p])) hold(contents.emplace_back(entry.id));
  }
  return contents;
}

void ExpertCache::note(const ops::CacheStep& step) {
  for (const ops::ExpertId id : step.arrived) hold(id);
  float rows = 1, tokens = 1, weight = 1;
  if (step.kind == ops::StepKind::prompt) {
    int64_t routed = 0;
    for (const ops::ExpertUse& use : step.uses) routed += use.rows;
    rows = static_cast<float>(std::max<int64_t>(1, routed / experts_per_token_));
    tokens = std::min<float>(rows, kPromptTokens);
    // No logits follow, and `adapt` ages the counts by only one token.
    weight += kLogitsWeight;
    const float decay = std::pow(kLastingDecay, tokens - 1);
    for (Counts& counts : counts_) counts.lasting *= decay;
  }
  for (const ops::ExpertUse& use : step.uses) {
    const float share = static_cast<float>(use.rows) / rows;
    counts_[index_of(use.id)].add(weight * share, tokens);
    totals_[index_of(use.id)] += share;
  }
}

const ops::CacheChanges& ExpertCache::adapt(std::span<const ops::RouterRow> rows, int most_copies,
                                            std::span<const int> room) {
  for (const ops::RouterRow& row : rows) count_logits(row);
  challengers_.clear();
  for (int p = 0; p < std::ssize(pools_) && most_copies > 0; ++p) {
    const auto before = std::ssize(challengers_);
    list(p, false, challengers_);
    const auto kept = std::min(std::ssize(challengers_), before + most_copies);
    std::partial_sort(challengers_.begin() + before, challengers_.begin() + kept, challengers_.end(), kHighestFirst);
    challengers_.resize(kept);
  }
  std::ranges::sort(challengers_, kHighestFirst);

  make_room(room, most_copies);
  for (const auto& [score, id] : challengers_) {
    if (std::ssize(changes_.admitted) == most_copies) break;
    if (Pool& pool = pool_of(id); pool.held == room[layers_[id.layer].pool]) {
      if (pool.lowest.empty() || score <= kCopyMargin * pool.lowest.back().score) continue;
      evict_lowest(pool);
    }
    hold(changes_.admitted.emplace_back(id));
  }

  for (Counts& counts : counts_) {
    counts = {counts.recent * kRecentDecay + kLeastCount, counts.lasting * kLastingDecay + kLeastCount};
  }
  return changes_;
}

const ops::CacheChanges& ExpertCache::shrink(std::span<const int> room) {
  make_room(room, 0);
  return changes_;
}

std::vector<float> ExpertCache::history() const { return {totals_.begin(), totals_.end()}; }

void ExpertCache::count_logits(const ops::RouterRow& row) {
  const std::span<const float> logits = row.logits;
  const float mean = std::reduce(logits.begin(), logits.end()) / static_cast<float>(logits.size());
  const auto claim = [mean](float logit) {
    const float excess = std::max(logit - mean, 0.0F);
    return excess * excess;
  };
  const float claims = std::transform_reduce(logits.begin(), logits.end(), 0.0F, std::plus{}, claim);
  const float worth = kLogitsWeight * static_cast<float>(row.used) / claims;
  // Logits that are all equal or not all finite say nothing, and must not spoil the counts.
  if (!std::isnormal(worth)) return;
  Counts* counts = &counts_[index_of({row.layer, 0})];
  for (size_t expert = 0; expert < logits.size(); ++expert) counts[expert].add(worth * claim(logits[expert]));
}

void ExpertCache::list(int pool, bool held, std::vector<Ranked>& listed) const {
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    const auto [first, experts, own_pool] = layers_[layer];
    if (own_pool != pool) continue;
    // Each is written, and only some are kept, since a branch could not be predicted.
    size_t end = listed.size();
    listed.resize(end + experts);
    for (int expert = 0; expert < experts; ++expert) {
      listed[end] = {counts_[first + expert].score(), {layer, expert}};
      end += (held_[first + expert] != 0) == held ? 1 : 0;
    }
    listed.resize(end);
  }
}

void ExpertCache::make_room(std::span<const int> room, int more) {
  changes_.evicted.clear();
  changes_.admitted.clear();
  for (int p = 0; p < std::ssize(pools_); ++p) {
    Pool& pool = pools_[p];
    const int count = std::clamp(pool.held + more - room[p], 0, pool.held);
    pool.lowest.clear();
    if (count > 0) list(p, true, pool.lowest);
    std::partial_sort(pool.lowest.rbegin(), pool.lowest.rbegin() + count, pool.lowest.rend(),
                      [](const Ranked& a, const Ranked& b) { return kHighestFirst(b, a); });
    while (pool.held > room[p]) evict_lowest(pool);
  }
}

void ExpertCache::evict_lowest(Pool& pool) {
  held_[index_of(changes_.evicted.emplace_back(pool.lowest.back().id))] = 0;
  pool.lowest.pop_back();
  --pool.held;
}

void ExpertCache::hold(ops::ExpertId id) {
  held_[index_of(id)] = 1;
  ++pool_of(id).held;
}

}  // namespace terrace
