#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "backend/cpu/open.h"
#include "contract/formulas.h"

namespace terrace {
namespace {

using enum TensorType;

constexpr int kRows = 5;

struct Shape {
  TensorType gate, up, down;
  int width, inner;
};

/// Expert e has `uses[e]` jobs. Rows and results are in no order, and the last row has no job.
void expect_exact_bits(const Shape& shape, const std::vector<int>& uses) {
  SCOPED_TRACE(info(shape.gate).name);
  contract::RandomWeights random(7);
  std::vector<float> inputs(static_cast<size_t>(kRows) * shape.width);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = std::sin(static_cast<float>(i * i % 1009));

  std::vector<ops::FeedForwardWeights> experts;
  std::vector<ops::HostJob> jobs;
  for (int e = 0; e < std::ssize(uses); ++e) {
    experts.push_back({random.matrix(shape.gate, shape.width, shape.inner),
                       random.matrix(shape.up, shape.width, shape.inner),
                       random.matrix(shape.down, shape.inner, shape.width)});
    for (int use = 0; use < uses[e]; ++use) jobs.push_back({e, (e + 3 * use) % (kRows - 1), 0});
  }
  const int count = static_cast<int>(jobs.size());
  std::vector<float> expected(static_cast<size_t>(count) * shape.width);
  for (int j = 0; j < count; ++j) {
    jobs[j].result = count - 1 - j;
    const auto x = std::span(inputs).subspan(static_cast<size_t>(jobs[j].row) * shape.width, shape.width);
    for (int at = jobs[j].result * shape.width; const auto& y : contract::exact_expert(experts[jobs[j].expert], x))
      expected[at++] = static_cast<float>(y.value);
  }

  for (const std::string_view set : cpu::instruction_sets()) {
    for (const int threads : {1, 6}) {
      const auto host = cpu::open_host_experts(threads, set);
      host->reserve(experts.front(), kRows, count);
      for (const int first : {0, count - 1}) {
        std::vector<float> results = expected;
        std::fill_n(results.begin(), (count - first) * shape.width, 0.0F);
        host->compute(experts, std::span(jobs).subspan(first), inputs.data(), results.data());
        EXPECT_EQ(std::memcmp(results.data(), expected.data(), sizeof(float) * results.size()), 0)
            << set << " with " << threads << " threads, from job " << first;
      }
    }
  }
}

// The matrices are large enough to meet every entry of a codebook.
TEST(HostExperts, HaveTheExactBitsForEveryType) {
  for (const TypeInfo& entry : kTensorTypes) {
    expect_exact_bits({entry.type, entry.type, entry.type, 512, 256}, {1, 0, 2});
  }
}

// The count of rows chooses among the loops, and how each ends.
TEST(HostExperts, HaveTheExactBitsForEveryCountOfRows) {
  const std::vector uses = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13};
  for (const TensorType type : {Q2_0, IQ1_M, IQ3_S, Q5_K, BF16}) expect_exact_bits({type, type, IQ4_NL, 256, 32}, uses);
}

TEST(HostExperts, MixTypesThatWantDifferentInputs) {
  expect_exact_bits({IQ3_S, Q4_K, IQ4_NL, 768, 96}, {7, 1});
  expect_exact_bits({BF16, IQ2_S, Q2_0, 256, 192}, {1, 4});
}

TEST(HostExperts, TakeShapesThatAreNotWholeTasks) { expect_exact_bits({F16, F32, BF16, 300, 70}, {1, 3}); }

TEST(HostExperts, TakeAnExpertWithManyJobs) { expect_exact_bits({Q2_0, Q2_0, Q8_0, 64, 64}, {100, 33, 1}); }

}  // namespace
}  // namespace terrace
