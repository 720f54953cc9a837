#include "contract/sums.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"
#include "contract/case_makers.h"
#include "contract/formulas.h"

namespace terrace::contract {
namespace {

// A row climbs, adds one group of small terms, and descends by the terms of the climb in reverse.
constexpr int kClimb = 160, kSmall = 32, kWidth = 2 * kClimb + kSmall;
constexpr int kOutputs = 32;

/// An input this large makes its group's int8 step 1.
constexpr float kAnchor = 127;
/// The input at `kGateAt`. In fp32 its silu is itself, and times a small sum it is exact in f16 and in bf16.
constexpr float kGate = 32;
constexpr int kGateAt = kClimb + 1;
/// For the quotients of silu and of an expert's share, and the products with them.
constexpr int kLaterRoundings = 4;

ops::Vector ridge(RandomWeights& random, float small, float descent) {
  ops::Vector values = random.vector(kWidth, 32, 127);
  std::ranges::copy(random.vector(kSmall, -small, small), values.begin() + kClimb);
  for (float& value : values) value = std::round(value);
  for (int i = 0; i < kClimb; i += 32) values[i] = kAnchor;
  for (int i = 0; i < kClimb; ++i) values[kWidth - 1 - i] = descent * values[i];
  return values;
}

ops::Vector input_row(int seed) {
  RandomWeights random(seed);
  ops::Vector x = ridge(random, 3, 1);
  x[kClimb] = kAnchor;
  x[kGateAt] = kGate;
  return x;
}

ops::Vector weight_rows() {
  RandomWeights random(4);
  ops::Vector all;
  for (int row = 0; row < kOutputs; ++row) {
    ops::Vector weights = ridge(random, 1, -1);
    weights[kClimb] = weights[kGateAt] = 0;
    all.insert(all.end(), weights.begin(), weights.end());
  }
  return all;
}

Bounded row_sum(const ops::Vector& weights, int row, std::span<const float> x, double factor) {
  const double y = factor * std::inner_product(x.begin(), x.end(), weights.begin() + row * kWidth, 0.0);
  return {y, (kLaterRoundings + 1) * kFp32Unit * std::abs(y) + std::numeric_limits<float>::denorm_min()};
}

/// y[i] = kGate * (weights·x)[i mod kOutputs].
ops::FeedForwardWeights gated_weights(RandomWeights& random, TensorType type, const ops::Vector& weights) {
  ops::Vector gate(kOutputs * kWidth), down(kWidth * kOutputs);
  for (int row = 0; row < kOutputs; ++row) gate[row * kWidth + kGateAt] = 1;
  for (int row = 0; row < kWidth; ++row) down[row * kOutputs + row % kOutputs] = 1;
  return {random.integers(type, kWidth, gate), random.integers(type, kWidth, weights),
          random.integers(TensorType::BF16, kOutputs, down)};
}

using Rounding = float (*)(float);

float chain(std::span<const float> terms, Rounding round) {
  return std::accumulate(terms.begin(), terms.end(), 0.0F, [=](float sum, float term) { return round(sum + term); });
}

float tree(std::span<const float> terms, Rounding round) {
  const size_t half = terms.size() / 2;
  return half == 0 ? terms[0] : round(tree(terms.first(half), round) + tree(terms.subspan(half), round));
}

}  // namespace

Case cancelling_case(SumKernel kernel, TensorType type) {
  const bool bare = kernel == SumKernel::product;
  const auto make = [=](ops::Device& device, RandomWeights& random) {
    const ops::Vector weights = weight_rows();
    const ops::FeedForwardWeights gated = gated_weights(random, type, weights);
    Operation operation =
        bare ? head_operation(device, gated.up)
             : block_operation(
                   device, kernel == SumKernel::gated ? device.make(gated) : device.make(lone_expert(random, gated)),
                   kWidth, type);
    operation.inputs[0].generate = input_row;
    operation.formula = [=](std::span<const float> x, Arithmetic /*arithmetic*/) {
      std::vector<Bounded> y(bare ? kOutputs : kWidth);
      for (int i = 0; i < std::ssize(y); ++i) y[i] = row_sum(weights, i % kOutputs, x, bare ? 1 : kGate);
      return y;
    };
    return operation;
  };
  const char* kind = bare ? "product" : kernel == SumKernel::gated ? "gated" : "expert";
  return {.name = fmt::format("sums_{}_{}", kind, info(type).name),
          .make = make,
          .tolerance = tolerance_for(type),
          .tokens = 3,
          .decoded = 3,
          .cancels = true};
}

float round_to_bf16(float value) {
  return float_from_bf16((bits_of(value) + 0x7fff + (bits_of(value) >> 16 & 1)) >> 16);
}

float round_to_f16(float value) { return float_from_f16(f16_from_float(value)); }

bool narrow_sums_miss() {
  const ops::Vector weights = weight_rows(), x = input_row(0);
  for (const Rounding round : {round_to_f16, round_to_bf16}) {
    std::array<bool, 3> missed{};
    for (int row = 0; row < kOutputs; ++row) {
      ops::Vector terms(kWidth);
      std::transform(x.begin(), x.end(), weights.begin() + row * kWidth, terms.begin(), std::multiplies());
      const std::array sums{chain(terms, round), chain(ops::Vector(terms.rbegin(), terms.rend()), round),
                            tree(terms, round)};
      const Bounded y = row_sum(weights, row, x, 1);
      for (size_t i = 0; i < sums.size(); ++i) missed[i] |= !(std::abs(sums[i] - y.value) < 100 * y.allowance);
    }
    if (std::ranges::count(missed, false) > 0) return false;
  }
  return true;
}

}  // namespace terrace::contract
