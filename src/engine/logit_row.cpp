#include "engine/logit_row.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "base/numbers.h"
#include "ops/exact.h"

namespace terrace {
namespace {

// Every 64-bit processor has vectors of this size, so one source gives the same bytes on all of them.
using Floats = float __attribute__((vector_size(16)));
using Integers = int32_t __attribute__((vector_size(16)));
constexpr size_t kLanes = 4;

Floats load(const float* values) {
  Floats loaded;
  std::memcpy(&loaded, values, sizeof loaded);
  return loaded;
}

Floats larger(Floats a, Floats b) { return a > b ? a : b; }

/// 2^x for x up to 0, within 2e-7 of it, and exactly 0 below -125.
Floats power_of_two(Floats x) {
  const Floats shifted = x + exact::kRounder;
  const Floats r = x - (shifted - exact::kRounder);
  const Floats square = r * r;
  const Floats low = (1 + 0.69314718F * r) + square * (0.24022651F + 0.05550327F * r);
  const Floats high = (0.00961806F + 0.00134004F * r) + square * 0.00015461F;
  const Integers power =
      std::bit_cast<Integers>(low + square * square * high) + (std::bit_cast<Integers>(shifted) << 23);
  return x >= -125 ? std::bit_cast<Floats>(power) : Floats{};
}

}  // namespace

const float* LogitRow::block(size_t index) const {
  return index + 1 < peaks_.size() ? &logits_[index * kBlock] : last_block_;
}

bool LogitRow::scan(std::span<const float> logits) {
  logits_ = logits;
  peaks_.resize(ceil_div(logits.size(), kBlock));
  std::ranges::fill(last_block_, -INFINITY);
  std::ranges::copy(logits.subspan((peaks_.size() - 1) * kBlock), last_block_);

  Integers nan = {};
  largest_ = -INFINITY;
  for (size_t index = 0; index < peaks_.size(); ++index) {
    const float* values = block(index);
    Floats peak = Floats{} - INFINITY;
    TERRACE_UNROLL
    for (size_t i = 0; i < kBlock; i += 4 * kLanes) {
      const Floats a = load(values + i), b = load(values + i + kLanes);
      const Floats c = load(values + i + 2 * kLanes), d = load(values + i + 3 * kLanes);
      peak = larger(peak, larger(larger(a, b), larger(c, d)));
      nan |= (a != a) | (b != b) | (c != c) | (d != d);  // NOLINT(misc-redundant-expression)
    }
    peaks_[index] = std::max({peak[0], peak[1], peak[2], peak[3]});
    largest_ = std::max(largest_, peaks_[index]);
  }
  return (nan[0] | nan[1] | nan[2] | nan[3]) == 0 && std::isfinite(largest_);
}

void LogitRow::at_least(float floor, std::vector<ScoredToken>& tokens) const {
  floor = std::max(floor, std::numeric_limits<float>::lowest());
  tokens.clear();
  for (size_t index = 0; index < peaks_.size(); ++index) {
    if (peaks_[index] < floor) continue;
    const float* values = block(index);
    for (size_t i = 0; i < kBlock; ++i) {
      if (values[i] >= floor) tokens.push_back({values[i], static_cast<int32_t>(index * kBlock + i)});
    }
  }
}

void LogitRow::top(size_t count, std::vector<ScoredToken>& tokens) {
  // The blocks with the highest peaks hold at least `count` tokens that reach the lowest of those peaks.
  float floor = count == 0 ? INFINITY : -INFINITY;
  if (count > 0 && count <= peaks_.size()) {
    highest_peaks_.resize(count);
    std::ranges::partial_sort_copy(peaks_, highest_peaks_, std::greater{});
    floor = highest_peaks_.back();
  }
  at_least(floor, tokens);
  if (tokens.size() <= count) return;
  std::nth_element(tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(count), tokens.end());
  tokens.resize(count);
}

double LogitRow::weigh(float temperature) {
  scale_ = std::min(std::numbers::log2e_v<float> / temperature, std::numeric_limits<float>::max());
  sums_.resize(peaks_.size());
  double total = 0;
  for (size_t index = 0; index < peaks_.size(); ++index) {
    const float* values = block(index);
    Floats sum = {};
    for (size_t i = 0; i < kBlock; i += kLanes) sum += power_of_two((load(values + i) - largest_) * scale_);
    sums_[index] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    total += sums_[index];
  }
  return total;
}

int32_t LogitRow::token_at(double target) const {
  // Rounding can leave some of the target over, so each search keeps the last place that had any weight.
  size_t chosen = 0;
  double remaining = 0;
  for (size_t index = 0; index < sums_.size() && target >= 0; target -= sums_[index++]) {
    if (sums_[index] == 0) continue;
    chosen = index;
    remaining = target;
  }
  size_t token = 0;
  for (size_t i = 0; i < kBlock && remaining >= 0; ++i) {
    const float weight = power_of_two((Floats{} + block(chosen)[i] - largest_) * scale_)[0];
    if (weight > 0) token = chosen * kBlock + i;
    remaining -= weight;
  }
  return static_cast<int32_t>(token);
}

}  // namespace terrace
