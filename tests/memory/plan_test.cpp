#include "memory/plan.h"

#include <random>

#include "format/scratch.h"

namespace terrace {
namespace {

using testing::ElementsAre;

constexpr int64_t kKiB = 1 << 10, kMiB = 1 << 20, kGiB = 1 << 30;

ops::MemoryNeeds large_needs(const ops::Capacity& capacity, LayerSpan layers) {
  const int64_t tokens = int64_t{capacity.pages} * ops::kPageTokens, each = kKiB * layers.count();
  const int64_t resident = capacity.resident_tokens > 0 ? std::min<int64_t>(capacity.resident_tokens, tokens) : tokens;
  const int64_t dense = 96 * kMiB * layers.count() + (layers.end == 32 ? kGiB : 0);
  return {dense + each * resident + 256 * kKiB * capacity.rows, kGiB * layers.count(), kGiB,
          resident < tokens ? each * tokens : 0};
}

Card card_of(int64_t bytes) { return {bytes - 512 * kMiB, bytes}; }

/// About the shape of a 125B model: 32 layers, 4 GiB of dense weights with a head of 1, 32 of experts, 32 KiB a token
/// and 256 KiB a row.
PlanInputs large_model(int64_t card_bytes, Budgets budgets = {}) {
  return {.workload = {.context = {1024, 16384}, .chunk = {256, 4096}, .streaming_chunk = 16384},
          .budgets = budgets,
          .machine = {.cards = {card_of(card_bytes)}, .ram_bytes = 64 * kGiB},
          .model = {.weights = {4 * kGiB, 32 * kGiB, 256 * kMiB, 768 * kMiB, true},
                    .on_card = large_needs,
                    .working_ram = [](const ops::Capacity& capacity) { return kMiB * capacity.outputs; },
                    .layers = 32}};
}

PlanInputs on_cards(std::initializer_list<int> gibibytes, Budgets budgets = {}) {
  PlanInputs inputs = large_model(0, budgets);
  inputs.machine.cards.clear();
  for (const int size : gibibytes) inputs.machine.cards.push_back(card_of(size * kGiB));
  return inputs;
}

std::vector<int> layers_of(const MemoryPlan& plan) {
  std::vector<int> counts;
  for (const MemoryPlan::Part& card : plan.cards) counts.push_back(card.layers.count());
  return counts;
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
  inputs.machine.cards[0].free_bytes = 9 * kGiB;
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
  EXPECT_FAILS(make_plan(large_model(12 * kGiB, {{}, kGiB})), "needs 1832 MiB of RAM");
}

TEST(Plan, AStoreTakesWhatIsLeftOfTheBudget) {
  const MemoryPlan plan = make_plan(large_model(12 * kGiB, {{}, 24 * kGiB}));
  EXPECT_FALSE(plan.ram.holds_weights);
  EXPECT_EQ(plan.ram.store_bytes, (24576 - 160 - 640 - 8 - 256) * kMiB);
  EXPECT_EQ(plan.ram.total(), 24 * kGiB);
  EXPECT_EQ(make_plan(large_model(12 * kGiB, {{}, 34600 * kMiB})).ram.store_bytes, 0);
  EXPECT_EQ(make_plan(large_model(12 * kGiB, {{}, 34599 * kMiB})).ram.store_bytes, 32 * kGiB);
}

TEST(Plan, GivesUpChunkBeforeExpertsGoToDisk) {
  PlanInputs inputs = large_model(12 * kGiB, {{}, 35 * kGiB});
  inputs.workload.all_logits = true;
  const MemoryPlan plan = make_plan(inputs);
  EXPECT_EQ(plan.ram.store_bytes, 0);
  EXPECT_EQ(plan.chunk, 1024);
}

TEST(Plan, AStoreLeavesTheSystemSomeRam) {
  PlanInputs inputs = large_model(12 * kGiB);
  inputs.machine.ram_bytes = 32 * kGiB;
  EXPECT_EQ(make_plan(inputs).ram.total(), 30 * kGiB);
  inputs.machine.ram_bytes = 1536 * kMiB;
  EXPECT_FALSE(make_plan(inputs).ram.holds_weights);
  EXPECT_EQ(make_plan(inputs).ram.store_bytes, 0);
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
  inputs.machine = {.cards = {}, .ram_bytes = 5 * kGiB};
  const MemoryPlan plan = make_plan(inputs);
  EXPECT_EQ(plan.vram.total(), 0);
  EXPECT_FALSE(plan.ram.holds_weights);
  inputs.machine.ram_bytes = 4 * kGiB;
  EXPECT_FAILS(make_plan(inputs), "needs 4264 MiB of RAM");
}

TEST(Plan, MovesPagesToRamWhereTheyWouldCrowdOutExperts) {
  const auto resident_tokens = [](int64_t card_bytes, int context, int64_t ram_bytes = 64 * kGiB,
                                  std::optional<int> asked = {}) {
    PlanInputs inputs = large_model(card_bytes);
    inputs.model.resident_tokens = 32768;
    inputs.machine.ram_bytes = ram_bytes;
    inputs.workload.context = {context, context};
    inputs.workload.resident_tokens = asked;
    const MemoryPlan plan = make_plan(inputs);
    EXPECT_GE(plan.ram.working_bytes, plan.vram.host_bytes);
    EXPECT_EQ(moves_pages_to_ram(inputs), plan.capacity.resident_tokens > 0);
    return plan.capacity.resident_tokens;
  };
  EXPECT_EQ(resident_tokens(80 * kGiB, 262144), 0);
  EXPECT_EQ(resident_tokens(12 * kGiB, 65536), 0);
  EXPECT_EQ(resident_tokens(12 * kGiB, 131072), 32768);
  EXPECT_EQ(resident_tokens(12 * kGiB, 131072, 32 * kGiB), 0) << "experts need that RAM too";
  EXPECT_EQ(resident_tokens(12 * kGiB, 262144, 32 * kGiB), 32768) << "nothing else fits";
  EXPECT_EQ(resident_tokens(12 * kGiB, 131072, 64 * kGiB, 0), 0);
  EXPECT_EQ(resident_tokens(80 * kGiB, 131072, 64 * kGiB, 5000), 5000);
}

TEST(Plan, CardsGetTheSameShareOfTheirExperts) {
  EXPECT_THAT(layers_of(make_plan(on_cards({16, 16}))), ElementsAre(17, 15));
  const MemoryPlan plan = make_plan(on_cards({24, 8}));
  EXPECT_THAT(layers_of(plan), ElementsAre(26, 6));
  EXPECT_EQ(plan.vram.total(), plan.cards[0].vram.total() + plan.cards[1].vram.total());
  EXPECT_EQ(plan.ram.weight_bytes, 32 * kGiB + 256 * kMiB);
}

TEST(Plan, CardsThatHoldTheModelTogetherNeedNoExpertsInRam) {
  const MemoryPlan plan = make_plan(on_cards({24, 12, 8}));
  EXPECT_FALSE(plan.vram.cached);
  EXPECT_EQ(plan.ram.weight_bytes, 256 * kMiB);
}

TEST(Plan, AGivenSplitIsInProportionAndLeavesNoCardEmpty) {
  PlanInputs inputs = on_cards({24, 16});
  inputs.workload.layer_shares = {1, 3};
  const MemoryPlan plan = make_plan(inputs);
  EXPECT_THAT(layers_of(plan), ElementsAre(8, 24));
  EXPECT_EQ(plan.ram.weight_bytes, 24 * kGiB + 256 * kMiB);
  inputs.workload.layer_shares = {1000, 1};
  EXPECT_THAT(layers_of(make_plan(inputs)), ElementsAre(31, 1));
  inputs.model.layers = 1;
  EXPECT_FAILS(make_plan(inputs), "2 GPUs cannot share a model of 1 layers");
}

TEST(Plan, ABudgetIsSharedBySizeAndACardThatIsNamedTwiceEqually) {
  const MemoryPlan plan = make_plan(on_cards({24, 8}, {20 * kGiB, {}}));
  EXPECT_EQ(plan.cards[0].vram.limit_bytes, 15 * kGiB);
  EXPECT_EQ(plan.cards[1].vram.limit_bytes, 5 * kGiB);
  EXPECT_FAILS(make_plan(on_cards({24, 8}, {6 * kGiB, {}})), "but its part of the budget is");

  PlanInputs twice = on_cards({24, 24});
  for (Card& card : twice.machine.cards) card.namings = 2;
  EXPECT_EQ(make_plan(twice).vram.limit_bytes, 24 * kGiB);
}

TEST(Plan, MoreCardsAreWorthItOnlyIfTheyHoldMore) {
  EXPECT_TRUE(is_at_ease(on_cards({48})));
  EXPECT_FALSE(is_at_ease(on_cards({16})));
  EXPECT_TRUE(holds_more(on_cards({16, 16}), on_cards({16})));
  EXPECT_TRUE(holds_more(on_cards({5, 5}), on_cards({5})));
  EXPECT_FALSE(holds_more(on_cards({16, 16}, {12 * kGiB, {}}), on_cards({16}, {12 * kGiB, {}})));
}

TEST(Plan, UnifiedMemoryIsCountedOnce) {
  for (const int gibibytes : {12, 32, 48, 64}) {
    for (const bool by_budget : {false, true}) {
      PlanInputs inputs = large_model(96 * kGiB);
      inputs.machine.cards[0].unified = true;
      inputs.machine.ram_bytes = (by_budget ? 120 : gibibytes) * kGiB;
      if (by_budget) inputs.budgets.ram = gibibytes * kGiB;
      inputs.workload.prefix_cache = true;
      const MemoryPlan plan = make_plan(inputs);
      EXPECT_EQ(plan.vram.cached, gibibytes < 48);
      EXPECT_LE(plan.vram.total() + plan.ram.total(), gibibytes * kGiB);
      EXPECT_LT(plan.ram.weight_bytes, 2 * kGiB);
      EXPECT_GT(plan.vram.total(), std::min(gibibytes / 2, 36) * kGiB);
    }
  }
}

TEST(Plan, KeepsWithinEveryLimitOrNamesABudgetThatWorks) {
  std::mt19937_64 random(1);
  const auto size = [&](int gibibytes) { return static_cast<int64_t>(1 + random() % (gibibytes * kGiB)); };
  int refusals = 0;
  for (int round = 0; round < 500; ++round) {
    PlanInputs inputs = large_model(64 * kGiB, {size(48), size(round % 7 < 2 ? 3 : 60)});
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
