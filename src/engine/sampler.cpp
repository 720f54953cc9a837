#include "engine/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace terrace {
namespace {

/// SplitMix64's output function.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// Uniform in [0, 1). The seed is mixed first, or nearby seeds would give shifted copies of one stream.
double uniform(uint64_t seed, int position) {
  const uint64_t bits = mix(mix(seed) + 0x9e3779b97f4a7c15 * (static_cast<uint64_t>(position) + 1));
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

template <class Iterator>
double sum_values(Iterator first, Iterator last) {
  double sum = 0;
  for (; first != last; ++first) sum += first->value;
  return sum;
}

}  // namespace

void validate(const Sampling& sampling) {
  const auto require = [](bool holds, std::string_view name, float value, std::string_view range) {
    if (!holds || !std::isfinite(value)) fail("{} is {}, but must be {}", name, value, range);
  };
  require(sampling.repeat_penalty > 0, "the repeat penalty", sampling.repeat_penalty, "finite and above 0");
  require(true, "the presence penalty", sampling.presence_penalty, "finite");
  require(true, "the frequency penalty", sampling.frequency_penalty, "finite");
  require(sampling.temperature >= 0, "the temperature", sampling.temperature, "finite and at least 0");
  require(sampling.top_k >= 0, "top-k", static_cast<float>(sampling.top_k), "at least 0");
  require(sampling.top_p >= 0 && sampling.top_p <= 1, "top-p", sampling.top_p, "from 0 to 1");
  require(sampling.min_p >= 0 && sampling.min_p <= 1, "min-p", sampling.min_p, "from 0 to 1");
}

Sampler::Sampler(const Sampling& sampling, std::span<const int32_t> prompt) : sampling_(sampling) {
  validate(sampling);
  if (sampling.repeat_penalty == 1) return;
  for (const int32_t token : prompt) reply_counts_.try_emplace(token, 0);
}

bool Sampler::has_penalties() const {
  return sampling_.repeat_penalty != 1 || sampling_.presence_penalty != 0 || sampling_.frequency_penalty != 0;
}

bool Sampler::is_greedy() const { return (sampling_.temperature == 0 || sampling_.top_k == 1) && !has_penalties(); }

void Sampler::accept(int32_t token) {
  if (has_penalties()) ++reply_counts_[token];
}

std::optional<int32_t> Sampler::choose(std::span<const float> logits, int position, std::span<const uint32_t> allowed) {
  if (!row_.scan(logits)) return std::nullopt;
  row_is_raw_ = reply_counts_.empty() && allowed.empty();
  if (!row_is_raw_ && !row_.scan(adjust(logits, allowed))) return std::nullopt;

  if (kept() > 0) {
    row_.top(kept(), candidates_);
    return draw_from_top(row_.largest(), position);
  }
  if (sampling_.top_p < 1) {
    find_nucleus(sampling_.top_p * row_.weigh(sampling_.temperature));
  } else if (sampling_.min_p > 0) {
    row_.at_least(row_.largest() + sampling_.temperature * std::log(sampling_.min_p / 2), candidates_);
    weigh_candidates(row_.largest());
  } else {
    return row_.token_at(uniform(sampling_.seed, position) * row_.weigh(sampling_.temperature));
  }
  return draw(position);
}

bool Sampler::may_use_leaders() const {
  const bool only_lowers =
      sampling_.repeat_penalty >= 1 && sampling_.presence_penalty >= 0 && sampling_.frequency_penalty >= 0;
  return only_lowers && kept() > 0 && kept() <= ops::kLeaders;
}

std::optional<int32_t> Sampler::choose_among(std::span<const ops::Leader> leaders, int position,
                                             std::span<const uint32_t> allowed) {
  if (leaders.empty() || !may_use_leaders()) return std::nullopt;
  const auto [lowest, highest] = std::ranges::minmax(leaders, {}, &ops::Leader::logit);
  if (!std::isfinite(lowest.logit) || !std::isfinite(highest.logit)) return std::nullopt;
  // A leader that a penalty takes below the lowest may have been passed by a token that is no leader.
  candidates_.clear();
  for (const auto [logit, token] : leaders) {
    const auto seen = reply_counts_.find(token);
    const float value = seen == reply_counts_.end() ? logit : penalise(logit, seen->second);
    if (value >= lowest.logit && is_allowed(allowed, token)) candidates_.push_back({value, token});
  }
  if (candidates_.size() < kept()) return std::nullopt;
  std::sort(candidates_.begin(), candidates_.end());
  candidates_.resize(kept());
  return draw_from_top(candidates_.front().value, position);
}

int32_t Sampler::draw_from_top(float largest, int position) {
  if (kept() == 1) return candidates_.front().token;
  // The draw follows the candidates' order, which must not depend on how they were found.
  if (kept() <= ops::kLeaders) std::sort(candidates_.begin(), candidates_.end());
  const double total = weigh_candidates(largest);
  if (sampling_.top_p < 1) keep_nucleus(sampling_.top_p * total);
  return draw(position);
}

float Sampler::score(std::span<const float> logits, int32_t token, int count, std::vector<ScoredToken>& top) {
  if (!row_is_raw_) row_.scan(logits);
  const double log_total = row_.largest() + std::log(row_.weigh(1));
  row_.top(count, candidates_);
  std::sort(candidates_.begin(), candidates_.end());
  top = candidates_;
  for (ScoredToken& likely : top) likely.value = static_cast<float>(likely.value - log_total);
  return static_cast<float>(logits[token] - log_total);
}

/// For a token that was seen, `count` times in the reply. No penalty may pass for a fault of the model, so the result
/// is finite.
float Sampler::penalise(float logit, int count) const {
  static constexpr float kLargest = std::numeric_limits<float>::max() / 2;
  const auto bounded = [](float value) { return std::clamp(value, -kLargest, kLargest); };
  logit = bounded(logit > 0 ? logit / sampling_.repeat_penalty : logit * sampling_.repeat_penalty);
  if (count > 0) logit -= sampling_.presence_penalty + sampling_.frequency_penalty * static_cast<float>(count);
  return bounded(logit);
}

std::span<const float> Sampler::adjust(std::span<const float> logits, std::span<const uint32_t> allowed) {
  adjusted_.assign(logits.begin(), logits.end());
  for (const auto& [token, count] : reply_counts_) adjusted_.at(token) = penalise(adjusted_.at(token), count);
  for (size_t first = 0; !allowed.empty() && first < adjusted_.size(); first += 32) {
    const std::span word = std::span(adjusted_).subspan(first, std::min<size_t>(32, adjusted_.size() - first));
    uint32_t banned = first / 32 < allowed.size() ? ~allowed[first / 32] : ~0U;
    if (banned == ~0U && word.size() == 32) {
      std::fill_n(word.data(), 32, -INFINITY);
      continue;
    }
    for (; banned != 0 && std::countr_zero(banned) < std::ssize(word); banned &= banned - 1) {
      word[std::countr_zero(banned)] = -INFINITY;
    }
  }
  return adjusted_;
}

/// Turns the candidates' logits into weights, of which the largest is 1, and returns their sum.
double Sampler::weigh_candidates(float largest) {
  double total = 0;
  for (ScoredToken& candidate : candidates_) {
    candidate.value = std::exp((candidate.value - largest) / sampling_.temperature);
    total += candidate.value;
  }
  return total;
}

/// Reaches down from the largest logit until the tokens found have `weight`, which a few usually do.
void Sampler::find_nucleus(double weight) {
  for (const float depth : {4.0F, 7.0F, 10.0F, 14.0F, INFINITY}) {
    row_.at_least(row_.largest() - depth * sampling_.temperature, candidates_);
    if (weigh_candidates(row_.largest()) >= weight) break;
  }
  keep_nucleus(weight);
}

/// Bisects for the fewest candidates that have `weight`, ordering them only as far as that needs.
void Sampler::keep_nucleus(double weight) {
  auto first = candidates_.begin();
  auto last = candidates_.end();
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last);
    const double heavier = sum_values(first, middle);
    if (heavier >= weight) {
      last = middle;
    } else {
      weight -= heavier;
      first = middle;
    }
  }
  candidates_.erase(last, candidates_.end());
}

int32_t Sampler::draw(int position) {
  std::erase_if(candidates_, [&](ScoredToken c) { return c.value < sampling_.min_p || c.value == 0; });
  double remaining = uniform(sampling_.seed, position) * sum_values(candidates_.begin(), candidates_.end());
  for (const ScoredToken& candidate : candidates_) {
    remaining -= candidate.value;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

bool is_allowed(std::span<const uint32_t> allowed, int32_t token) {
  return allowed.empty() || (token / 32 < std::ssize(allowed) && (allowed[token / 32] >> token % 32 & 1) != 0);
}

}  // namespace terrace
