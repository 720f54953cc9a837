// The selection of blocks at lengths that no whole attention could reach in a test.

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "backend/devices.h"
#include "backend/gpu/open.h"
#include "backend/gpu/tiers/layer.h"

namespace terrace::gpu {
namespace {

constexpr int kTakenBlocks = 512;

std::vector<int32_t> select_on(Runtime& runtime, const std::vector<float>& scores) {
  const auto count = static_cast<int>(scores.size());
  const Memory memory = runtime.allocate_host(sizeof(float) * count + (64 << 10));
  Workspace parts(memory.get());
  RowPlace* place = parts.take<RowPlace>(1, 1);
  *place = {.position = count - 1};
  const kernels::SelectBlocks task{
      .step = {.rows = place},
      .indexer = {.selected = parts.take<int32_t>(1, kTakenBlocks), .blocks = kTakenBlocks},
      .scores = parts.columns(1, count + 3)};
  // What lies past the end would win.
  std::fill_n(std::ranges::copy(scores, task.scores.values).out, 3, INFINITY);
  launch_on(runtime, task, {}, task.kSharedBytes);
  runtime.finish();
  return {task.indexer.selected, task.indexer.selected + kTakenBlocks};
}

TEST(BlockSelection, TakesTheBestInOrderAndOfEqualOnesTheFirst) {
  const std::unique_ptr<Runtime> runtime = runtime_of(contract::device_names().back());
  std::minstd_rand random;
  for (const int count : {513, 2049, 12'290, 65'536}) {
    for (const unsigned values : {1, 40, 1 << 30}) {
      std::vector<float> scores(count);
      for (float& score : scores) score = static_cast<float>(random() % values);
      std::vector<int32_t> expected(count);
      std::iota(expected.begin(), expected.end(), 0);
      std::ranges::stable_sort(expected, std::greater{}, [&](int32_t block) { return scores[block]; });
      expected.resize(kTakenBlocks);
      std::ranges::sort(expected);
      EXPECT_EQ(select_on(*runtime, scores), expected) << count << " blocks of " << values << " values";
    }
  }
}

}  // namespace
}  // namespace terrace::gpu
