#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "engine/options.h"
#include "engine/simulated_engine.h"

namespace terrace {
namespace {

using testing::ElementsAre;

/// `count` tokens that no other `text` has.
Ids ids(int count, int text = 0) {
  Ids tokens(count);
  std::iota(tokens.begin(), tokens.end(), 100000 * (text + 1));
  return tokens;
}

Ids operator+(Ids a, const Ids& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

TEST(PagePool, GivesTheLowestFreePage) {
  PagePool pool(3);
  EXPECT_EQ(pool.acquire(), 0);
  EXPECT_EQ(pool.acquire(), 1);
  pool.release(0);
  EXPECT_EQ(pool.acquire(), 0);
  EXPECT_EQ(pool.acquire(), 2);
  EXPECT_THROW(pool.acquire(), Error);
}

TEST(PagePool, CountsPages) {
  EXPECT_EQ(pages_for(0), 0);
  EXPECT_EQ(pages_for(ops::kPageTokens), 1);
  EXPECT_EQ(pages_for(ops::kPageTokens + 1), 2);
}

TEST(Scheduler, PacksPromptsIntoChunksAndDecodesTogether) {
  SimulatedEngine engine({});
  engine.add(1, ids(130), 10);
  engine.add(2, ids(60), 10);
  EXPECT_EQ(engine.step(), "prompt 1:0+100");
  EXPECT_EQ(engine.step(), "prompt 1:100+30! 2:0+60!");
  EXPECT_EQ(engine.step(), "decode 1:130+1! 2:60+1!");
  engine.remove(1);
  EXPECT_EQ(engine.step(), "decode 2:61+1!");
  engine.remove(2);
  EXPECT_TRUE(engine.scheduler.next().work.empty());
}

TEST(Scheduler, RepliesGetTheirShareOfTheTimeBesideALongPrompt) {
  SimulatedEngine engine({.pacing = {100, 25, 0.25}});
  engine.add(1, ids(2), 100);
  EXPECT_EQ(engine.step(0), "prompt 1:0+2!");
  engine.add(2, ids(900), 10);
  EXPECT_EQ(engine.step(7.5), "prompt 2:0+25");
  for (const int position : {2, 3, 4}) EXPECT_EQ(engine.step(1), fmt::format("decode 1:{}+1!", position));
  EXPECT_EQ(engine.step(), "prompt 2:25+25");
  engine.remove(1);
  EXPECT_EQ(engine.step(), "prompt 2:50+100");
}

TEST(Scheduler, WithoutAShareRepliesWaitForEveryPrompt) {
  SimulatedEngine engine({.pacing = {100, 25, 0}});
  engine.add(1, ids(100), 10);
  engine.add(2, ids(100), 10);
  EXPECT_EQ(engine.step(), "prompt 1:0+100!");
  EXPECT_EQ(engine.step(), "prompt 2:0+100!");
}

TEST(Scheduler, AShortPromptOvertakesALongOne) {
  SimulatedEngine engine({});
  engine.add(1, ids(900), 10);
  engine.add(2, ids(30), 10);
  engine.add(3, ids(30), 10);
  EXPECT_EQ(engine.step(), "prompt 2:0+30! 1:0+70");
}

TEST(Scheduler, ARequestWaitsForItsPagesAndIsNotOvertaken) {
  SimulatedEngine engine({});
  engine.add(1, ids(800), 10);
  engine.add(2, ids(800), 10);
  engine.add(3, ids(1), 10);
  EXPECT_EQ(engine.step(), "prompt 1:0+100");
  engine.remove(1);
  engine.remove(1);
  EXPECT_EQ(engine.step(), "prompt 3:0+1! 2:0+99");
}

TEST(Scheduler, WhenPagesRunOutTheLatestPausesAndThenCatchesUp) {
  SimulatedEngine engine({.capacity = {.sequences = 2, .context = 768, .pages = 3, .rows = 300, .outputs = 8},
                          .pacing = {300, 300, 0.25}});
  engine.add(1, ids(100), 430);
  engine.add(2, ids(100), 430);
  std::vector<std::string> steps;
  while (!engine.idle()) steps.push_back(engine.step());
  EXPECT_EQ(engine.scheduler.pauses(), 1);
  const auto at = [&](std::string_view step) { return std::ranges::find(steps, step); };
  EXPECT_EQ(at("decode 1:255+1! 2:255+1!")[1], "decode 1:256+1!");
  EXPECT_EQ(at("decode 1:528+1!")[1], "prompt 2:0+100");
  EXPECT_EQ(at("decode 1:528+1!")[2], "decode 2:100+8");
  EXPECT_EQ(at("decode 2:252+5!")[1], "decode 2:257+1!");
}

TEST(PrefixCache, AModelWithoutStatesGoesOnFromAnyToken) {
  SimulatedEngine engine({.ram_pages = 0});
  EXPECT_EQ(engine.run_alone(ids(600)), 0);
  EXPECT_EQ(engine.run_alone(ids(600)), 599);
  EXPECT_EQ(engine.run_alone(ids(301) + ids(50, 1)), 301);
  EXPECT_EQ(engine.run_alone(ids(301) + ids(60, 1)), 351);
  EXPECT_EQ(engine.run_alone(ids(700)), 600);
  EXPECT_EQ(engine.cache.ram_bytes(), 0);
}

TEST(PrefixCache, ARecurrentModelGoesOnFromHintsEndsAndBranches) {
  SimulatedEngine engine({.state_pages = 2, .ram_pages = 100});
  EXPECT_EQ(engine.run_alone(ids(900), {-1, 77, 901}), 0);
  EXPECT_EQ(engine.run_alone(ids(100) + ids(50, 1)), 77);
  EXPECT_EQ(engine.run_alone(ids(100) + ids(50, 1)), 149);
  EXPECT_EQ(engine.run_alone(ids(910)), 900);
  EXPECT_EQ(engine.run_alone(ids(555) + ids(50, 2)), 77);
  EXPECT_EQ(engine.run_alone(ids(555) + ids(50, 3)), 555);
}

TEST(PrefixCache, PagesSpillToRamAndComeBack) {
  for (const int state_pages : {0, 1}) {
    SimulatedEngine engine({.state_pages = state_pages, .ram_pages = 20});
    for (const int text : {0, 1, 2, 3}) EXPECT_EQ(engine.run_alone(ids(1000, text)), 0);
    for (const int text : {0, 1, 2, 3}) EXPECT_EQ(engine.run_alone(ids(1000, text)), 999);
    for (const int text : {4, 5, 6, 7, 8, 9}) engine.run_alone(ids(1000, text));
    EXPECT_EQ(engine.run_alone(ids(1000, 7)), 999);
    EXPECT_EQ(engine.run_alone(ids(1000, 0)), 0);
  }
}

TEST(PrefixCache, PromptsThatArriveTogetherReadWhatTheyShareOnce) {
  for (const int state_pages : {0, 1}) {
    SimulatedEngine engine({.state_pages = state_pages, .ram_pages = 20});
    for (const int text : {1, 2, 3}) engine.add(text, ids(333) + ids(40, text), 2);
    while (!engine.idle()) engine.step();
    EXPECT_EQ(engine.scheduler.cached_tokens(), 2 * 333);
  }
}

TEST(PrefixCache, KeepsACancelledPromptButNothingThatAFaultMayHaveSpoiled) {
  SimulatedEngine engine({.state_pages = 1, .ram_pages = 20});
  engine.add(1, ids(900), 2);
  engine.step();
  engine.remove(1);
  EXPECT_EQ(engine.run_alone(ids(200)), 100);

  engine.add(1, ids(900), 2);
  engine.step();
  engine.scheduler.distrust();
  while (!engine.idle()) engine.step();
  EXPECT_EQ(engine.cache.ram_bytes(), 0);
  EXPECT_EQ(engine.run_alone(ids(900)), 0);
}

/// Three agents share a system prompt, and each turn calls a tool or answers. States are as large as Flash-Next's. The
/// device holds one conversation, and RAM holds the others and about a dozen states.
TEST(PrefixCache, InterleavedAgentsRarelyReadTheirHistoryAgain) {
  enum class Strips { nothing, at_each_question, always };
  for (const Strips strips : {Strips::nothing, Strips::at_each_question, Strips::always}) {
    SimulatedEngine engine({.capacity = {.sequences = 1, .context = 20480, .pages = 80, .rows = 4096, .outputs = 8},
                            .pacing = {4096, 1024, 0.25},
                            .state_pages = 18,
                            .ram_pages = 360});
    struct Agent {
      Ids history = ids(2000), stripped = history, last_prompt = {};
      int question_end = 0;
    };
    std::array<Agent, 3> agents;
    std::mt19937 random(1);
    int text = 0;
    const auto some = [&](int most) { return ids(1 + static_cast<int>(random() % most), ++text); };
    const Ids opening = {1, 2, 3}, thinking_tag = {4, 5};
    int64_t seen = 0, cached = 0;
    for (int turn = 0; turn < 30; ++turn) {
      for (Agent& agent : agents) {
        const bool asks = turn % 6 == 0;
        if (strips == Strips::always || (strips == Strips::at_each_question && asks)) agent.history = agent.stripped;
        const Ids message = some(500), answer = some(100);
        agent.history = agent.history + message;
        const int end = static_cast<int>(agent.history.size());
        if (asks) agent.question_end = end;
        const Ids prompt = agent.history + opening + thinking_tag;
        seen += common_prefix(prompt, agent.last_prompt);
        const int from_cache = engine.run_alone(prompt, {2000, agent.question_end, end});
        cached += std::min(from_cache, common_prefix(prompt, agent.last_prompt));
        EXPECT_GE(from_cache, &agent == agents.data() && turn == 0 ? 0 : 2000);
        agent.last_prompt = prompt;
        agent.history = prompt + some(300) + answer;
        agent.stripped = agent.stripped + message + opening + answer;
      }
    }
    EXPECT_GE(static_cast<double>(cached) / static_cast<double>(seen), 0.99);
  }
}

TEST(PrefixCache, RandomTrafficAlwaysFindsItsOwnBytesWithinTheBudget) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  int64_t pauses = 0, cached = 0;
  for (int round = 0; round < 12; ++round) {
    SimulatedEngine::Setup setup{.state_pages = round % 3, .ram_pages = round / 3 * 5};
    setup.capacity.pages = 4 + round % 2;
    if (round == 0) setup.ram_pages.reset();
    SimulatedEngine engine(setup);
    std::vector<Ids> prompts{{}};
    for (RequestId next = 0; next < 60 || !engine.idle();) {
      if (next < 60 && below(12) == 0) {
        Ids prompt = prompts[below(static_cast<int>(prompts.size()))];
        prompt.resize(std::min<size_t>(prompt.size(), below(700)));
        prompts.push_back(prompt + ids(1 + below(256), below(3)));
        // Prompts that end just short of a page make replies run out of them.
        if (below(2) == 0) prompts.back().resize(250 + 256 * below(3));
        const int longest_reply = below(8) == 0 && prompts.back().size() < 700 ? 300 : 30;
        engine.add(next++, prompts.back(), 1 + below(longest_reply), {below(600), below(600)});
      }
      if (below(100) == 0) engine.remove(next - 1 - below(4));
      ASSERT_NO_THROW(engine.step());
      ASSERT_LE(engine.cache.ram_bytes(), setup.ram_pages.value_or(0) * SimulatedEngine::kPageBytes);
    }
    EXPECT_EQ(engine.cache.spare_pages(), setup.capacity.pages);
    engine.cache.clear();
    EXPECT_EQ(engine.cache.ram_bytes(), 0);
    pauses += engine.scheduler.pauses();
    cached += engine.scheduler.cached_tokens();
  }
  EXPECT_GT(pauses, 0);
  EXPECT_GT(cached, 10000);
}

std::vector<int> capacity_of(const EngineOptions& options, int model_context, bool on_gpu) {
  const auto nothing = [](const ops::Capacity& /*capacity*/) { return 0; };
  const ops::Capacity capacity = make_plan({.workload = workload_of(options, model_context, on_gpu),
                                            .budgets = {},
                                            .machine = {.cards = {}, .ram_bytes = int64_t{1} << 40},
                                            .model = {.weights = {}, .on_card = {}, .working_ram = nothing}})
                                     .capacity;
  return {capacity.sequences, capacity.context, capacity.pages, capacity.rows, capacity.outputs};
}

TEST(Capacity, IsNoLargerThanTheJobOrTheModel) {
  EngineOptions options;
  EXPECT_THAT(capacity_of(options, 262144, true), ElementsAre(1, 16384, 64, 4096, 8));
  EXPECT_THAT(capacity_of(options, 2048, false), ElementsAre(1, 2048, 8, 512, 8));
  options.job_tokens = 3;
  EXPECT_THAT(capacity_of(options, 262144, true), ElementsAre(1, 3, 1, 8, 8));
  options.job_tokens = 100000;
  options.all_logits = true;
  EXPECT_THAT(capacity_of(options, 262144, true), ElementsAre(1, 100000, 391, 256, 256));
}

TEST(Capacity, FollowsTheOptions) {
  EngineOptions options;
  options.context = 300;
  options.prefill = 2;
  options.parallel = 12;
  options.job_tokens = 5;
  EXPECT_THAT(capacity_of(options, 262144, true), ElementsAre(12, 300, 24, 32, 32));
  options.pool_tokens = 1000;
  EXPECT_THAT(capacity_of(options, 262144, true), ElementsAre(12, 300, 4, 32, 32));
  options.pool_tokens = 1;
  EXPECT_THAT(capacity_of(options, 262144, true), ElementsAre(12, 300, 2, 32, 32));
}

}  // namespace
}  // namespace terrace
