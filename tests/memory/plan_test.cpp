#include "memory/plan.h"

#include <random>

#include "format/scratch.h"

namespace terrace {
namespace {

constexpr int64_t kKiB = 1 << 10, kMiB = 1 << 20, kGiB = 1 << 30;

/// About the shape of a 125B model: 4 GiB of dense weights, 32 of experts, 32 KiB a token and 256 KiB a row.
PlanInputs large_model(int64_t card_bytes, Budgets budgets = {}) {
  return {.workload = {.context = {1024, 16384}, .chunk = {256, 4096}, .streaming_chunk = 16384},
          .budgets = budgets,
          .machine = {.card = Machine::Card{card_bytes - 512 * kMiB, card_bytes}, .ram_bytes = 64 * kGiB},
          .model = {.weights = {4 * kGiB, 32 * kGiB, 256 * kMiB, 768 * kMiB},
                    .on_card =
                        [](const ops::Capacity& capacity) {
                          const int64_t state = 32 * kKiB * capacity.pages * ops::kPageTokens;
                          return ops::MemoryNeeds{4 * kGiB + state + 256 * kKiB * capacity.rows, 32 * kGiB, kGiB};
                        },
                    .working_ram = [](const ops::Capacity& capacity) { return kMiB * capacity.outputs; }}};
}

TEST(Plan, AModelThatFitsIsResidentWithItsDefaults) {
  const MemoryPlan plan = make_plan(large_model(80 * kGiB));
  EXPECT_FALSE(plan.vram.cached);
  EXPECT_EQ(plan.capacity.context, 16384);
  EXPECT_EQ(plan.chunk, 4096);
  EXPECT_EQ(plan.vram.total(), (768 + 4096 + 512 + 1024 + 32768) * kMiB);
  EXPECT_EQ(plan.ram.weight_bytes, 256 * kMiB);
  EXPECT_FALSE(plan.ram.releases_pages);
}

TEST(Plan, GivesUpChunkBeforeResidence) {
  const MemoryPlan plan = make_plan(large_model(80 * kGiB, {(768 + 4096 + 512 + 256 + 32768) * kMiB, {}}));
  EXPECT_FALSE(plan.vram.cached);
  EXPECT_EQ(plan.chunk, 1024);
}

TEST(Plan, ACacheTakesWhatIsLeftOfTheBudget) {
  const MemoryPlan plan = make_plan(large_model(80 * kGiB, {12 * kGiB, {}}));
  EXPECT_TRUE(plan.vram.cached && plan.ram.holds_weights);
  EXPECT_EQ(plan.chunk, 16384);
  EXPECT_EQ(plan.vram.expert_bytes, (12288 - 768 - 4096 - 512 - 4096) * kMiB);
  EXPECT_EQ(make_plan(large_model(80 * kGiB, {10 * kGiB, {}})).chunk, 8192);
  EXPECT_EQ(make_plan(large_model(80 * kGiB, {8 * kGiB, {}})).chunk, 4096);
}

TEST(Plan, LeavesOtherProgramsWhatTheyHoldAndSomeMore) {
  PlanInputs inputs = large_model(12 * kGiB, {20 * kGiB, {}});
  inputs.machine.card->free_bytes = 9 * kGiB;
  const MemoryPlan plan = make_plan(inputs);
  EXPECT_EQ(plan.vram.fixed_bytes + plan.vram.expert_bytes, 9 * kGiB - 512 * kMiB);
}

TEST(Plan, ShortensOnlyAContextThatNobodyAskedFor) {
  PlanInputs inputs = large_model(80 * kGiB, {6200 * kMiB, {}});
  EXPECT_EQ(make_plan(inputs).capacity.context, 4096);
  EXPECT_EQ(largest_context(inputs, 262144), (6200 - 768 - 4096 - 64 - 1024) * 32);
  EXPECT_EQ(largest_context(inputs, 1000), 1000);
}

TEST(Plan, RequestsShareFewerPagesWhereExpertsNeedTheRoom) {
  const auto contexts_in_pool = [](int64_t vram) {
    PlanInputs inputs = large_model(80 * kGiB, {vram, {}});
    inputs.workload.parallel = 4;
    const MemoryPlan plan = make_plan(inputs);
    EXPECT_EQ(plan.capacity.context, 16384);
    return plan.capacity.pages / 64;
  };
  EXPECT_EQ(contexts_in_pool(80 * kGiB), 4);
  EXPECT_EQ(contexts_in_pool((768 + 4096 + 1024 + 1024 + 32768) * kMiB), 2);
  EXPECT_EQ(contexts_in_pool(24 * kGiB), 4);
  EXPECT_EQ(contexts_in_pool(12 * kGiB), 2);
  EXPECT_EQ(contexts_in_pool(8 * kGiB), 1);
}

TEST(Plan, APrefixCacheTakesUpToHalfOfTheSpareRam) {
  PlanInputs inputs = large_model(12 * kGiB);
  EXPECT_EQ(make_plan(inputs).ram.prefix_bytes, 0);
  inputs.workload.prefix_cache = true;
  EXPECT_EQ(make_plan(inputs).ram.prefix_bytes, 8 * kGiB);
  inputs.machine.ram_bytes = 40 * kGiB;
  EXPECT_EQ(make_plan(inputs).ram.prefix_bytes, 2 * kGiB);
  EXPECT_TRUE(make_plan(inputs).ram.holds_weights);
  inputs.machine.ram_bytes = 16 * kGiB;
  EXPECT_EQ(make_plan(inputs).ram.prefix_bytes, kGiB);

  inputs.budgets.prefix_ram = 3 * kGiB;
  EXPECT_EQ(make_plan(inputs).ram.prefix_bytes, 3 * kGiB);
  inputs.budgets.prefix_ram = 16 * kGiB;
  EXPECT_FAILS(make_plan(inputs), "of RAM");
}

TEST(Plan, RefusesWithWhatIsNeeded) {
  PlanInputs inputs = large_model(80 * kGiB, {6200 * kMiB, {}});
  inputs.workload.context = {32768, 32768};
  EXPECT_FAILS(make_plan(inputs),
               "needs 6976 MiB of GPU memory for a context of 32768 tokens, but the budget is 6200 MiB; a context of "
               "7936 would fit");
  EXPECT_FAILS(make_plan(large_model(4 * kGiB)), "the machine can give only 4096 MiB");
  EXPECT_FAILS(make_plan(large_model(12 * kGiB, {{}, 16 * kGiB})), "needs 34600 MiB of RAM");
}

TEST(Plan, ExpertsThatRamCannotHoldStayOnDiskUnpinned) {
  PlanInputs inputs = large_model(12 * kGiB);
  inputs.machine.ram_bytes = 16 * kGiB;
  EXPECT_FALSE(make_plan(inputs).ram.holds_weights);
  inputs.machine.ram_bytes = 512 * kMiB;
  EXPECT_FAILS(make_plan(inputs), "of RAM");
}

TEST(Plan, AModelThatLivesInRamIsPinnedThereButNotCopied) {
  PlanInputs inputs = large_model(12 * kGiB);
  inputs.machine.ram_bytes = 16 * kGiB;
  inputs.machine.held_model_bytes = 60 * kGiB;
  EXPECT_TRUE(make_plan(inputs).ram.holds_weights);
  EXPECT_FALSE(make_plan(inputs).ram.may_copy_experts);
  inputs.machine.ram_bytes = 64 * kGiB;
  EXPECT_TRUE(make_plan(inputs).ram.may_copy_experts);
  inputs.machine.ram_bytes = 512 * kMiB;
  EXPECT_FAILS(make_plan(inputs), "of RAM");
}

TEST(Plan, AResidentModelLoadsThroughLittleRam) {
  EXPECT_TRUE(make_plan(large_model(80 * kGiB, {{}, 2 * kGiB})).ram.releases_pages);
}

TEST(Plan, CopiesExpertsOnlyIfTheBudgetHoldsThemTwice) {
  EXPECT_TRUE(make_plan(large_model(12 * kGiB)).ram.may_copy_experts);
  EXPECT_TRUE(make_plan(large_model(12 * kGiB, {{}, 70 * kGiB})).ram.may_copy_experts);
  EXPECT_FALSE(make_plan(large_model(12 * kGiB, {{}, 48 * kGiB})).ram.may_copy_experts);
}

TEST(Plan, WithoutACardTheDenseWeightsMustFitInRam) {
  PlanInputs inputs = large_model(0);
  inputs.machine = {.card = {}, .ram_bytes = 5 * kGiB};
  const MemoryPlan plan = make_plan(inputs);
  EXPECT_EQ(plan.vram.total(), 0);
  EXPECT_FALSE(plan.ram.holds_weights);
  inputs.machine.ram_bytes = 4 * kGiB;
  EXPECT_FAILS(make_plan(inputs), "needs 4264 MiB of RAM");
}

TEST(Plan, KeepsWithinEveryLimitOrNamesABudgetThatWorks) {
  std::mt19937_64 random(1);
  const auto size = [&](int gibibytes) { return static_cast<int64_t>(1 + random() % (gibibytes * kGiB)); };
  int refusals = 0;
  for (int round = 0; round < 500; ++round) {
    PlanInputs inputs = large_model(64 * kGiB, {size(48), size(60)});
    inputs.workload.parallel = 1 + round % 3;
    inputs.workload.all_logits = round % 5 == 0;
    inputs.workload.prefix_cache = round % 2 == 0;
    for (int attempt = 0; attempt < 2; ++attempt) {
      const std::string refusal = error_from([&] { make_plan(inputs); });
      if (refusal == "no error") break;
      ++refusals;
      auto& budget = refusal.find("of RAM") == std::string::npos ? inputs.budgets.vram : inputs.budgets.ram;
      budget = std::stoll(refusal.substr(refusal.find_first_of("0123456789"))) * kMiB;
    }
    const MemoryPlan plan = make_plan(inputs);
    ASSERT_LE(plan.vram.total(), inputs.budgets.vram);
    ASSERT_LE(plan.ram.total(), inputs.budgets.ram);
    ASSERT_GE(plan.vram.expert_bytes, kGiB);
    ASSERT_GE(largest_context(inputs, 1 << 20), plan.capacity.context);
  }
  EXPECT_GT(refusals, 100);
}

}  // namespace
}  // namespace terrace
