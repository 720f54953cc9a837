// A stack of mixtures gives the same bytes wherever its experts run.

#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <thread>
#include <utility>

#include "backend/cpu/open.h"
#include "backend/gpu/device.h"
#include "backend/gpu/tiers/lookahead.h"
#include "base/error.h"
#include "tiers/stack.h"

namespace terrace {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

const auto& resident_conversation() {
  static const auto results = open(mixed()).converse();
  return results;
}

TEST(Tiers, GiveTheSameBytesForAnyCacheAndLinkShare) {
  for (const double cached : {0.0, 0.5, 2.0}) {
    for (const double link_share : {0.0, 0.5, 1.0}) {
      SCOPED_TRACE(fmt::format("{} cached, {} over the link", cached, link_share));
      const ops::Tiers tiers = tiers_for(mixed(), cached, link_share, link_share == 0.5 ? 6 : 1);
      Stack stack = open(mixed(), tiers);
      EXPECT_EQ(stack.converse(), resident_conversation());

      const ops::TierStatistics seen = stack.statistics();
      EXPECT_EQ(seen.hits > 0, cached > 0 || link_share > 0);
      EXPECT_EQ(seen.on_host > 0, cached < 1);  // the spare slots run out
      EXPECT_EQ(seen.over_link > 0, cached < 1 && link_share > 0);
      EXPECT_EQ(seen.streamed_bytes > 0, cached < 1);
      EXPECT_EQ(seen.admitted > 0, cached == 0.5 || seen.over_link > 0);
      EXPECT_LE(stack.device->memory_bytes(), needs_of(mixed()).fixed_bytes + *tiers.cache_bytes);
    }
  }
}

TEST(Tiers, GiveTheSameBytesUnderEveryPolicy) {
  for (const char* policy : {"handoff=events", "handoff=flags,graph=off", "lookahead=off", "pin=copy", "pin=off"}) {
    Stack stack = open(mixed(), tiers_for(mixed(), 0.5, std::nullopt), policy);
    EXPECT_EQ(stack.converse(), resident_conversation()) << policy;
    EXPECT_GT(stack.statistics().copied_bytes, 0) << policy;
  }
}

TEST(Tiers, GiveTheSameBytesWithEveryInstructionSet) {
  // The rows of the second layer are too long for a whole tile to be staged at once.
  const Weights wide(768, {{IQ3_S, IQ4_NL, 32, 3, 2}, {F16, Q4_0, 64, 2, 2}});
  const auto expected = open(wide).step(Path::decode, 2, 1);
  for (const std::string_view set : cpu::instruction_sets()) {
    ops::Tiers tiers = tiers_for(wide, 0, 0.5);
    tiers.host = cpu::open_host_experts(2, set);
    EXPECT_EQ(open(wide, tiers).step(Path::decode, 2, 1), expected) << set;
  }
}

TEST(Tiers, StreamALongPromptAheadOfItsRouting) {
  const Weights crowded(32, {{Q4_0, Q8_0, 32, 7, 7}, {Q4_0, Q4_0, 32, 9, 5}});
  const auto expected = open(crowded).step(Path::prompt, 136, 1);
  EXPECT_EQ(open(crowded, tiers_for(crowded, 0.3, 0)).step(Path::prompt, 136, 1), expected);
}

TEST(Tiers, StreamOnlyWhatAShortPromptRoutes) {
  Stack stack = open(mixed(), tiers_for(mixed(), 0, 0));
  stack.step(Path::prompt, 1, 1);
  int64_t routed_bytes = 0;
  for (const ops::MixtureWeights& layer : mixed().layers) {
    const auto& [gate, up, down] = layer.experts.front();
    routed_bytes += layer.used * (gate.bytes() + up.bytes() + down.bytes());
  }
  EXPECT_EQ(stack.statistics().streamed_bytes, routed_bytes);
}

TEST(Tiers, LearnARepeatedStep) {
  for (const double link_share : {0.0, 1.0}) {
    Stack stack = open(mixed(), tiers_for(mixed(), 0.7, link_share));
    for (int i = 0; i < mixed().used_by_token; ++i) stack.step(Path::decode, 1, 1);
    const ops::TierStatistics before = stack.statistics();
    stack.step(Path::decode, 1, 1);
    EXPECT_GT(before.missed_bytes, 0);
    EXPECT_EQ(stack.statistics().hits - before.hits, mixed().used_by_token);
  }
}

TEST(Tiers, ServeADraftHeadsLayerInItsOwnSteps) {
  // The first head shares a pool with the trunk.
  for (const TensorType type : {Q2_0, Q8_0}) {
    const Weights weights(64, {{Q2_0, Q2_0, 64, 12, 3}, {type, Q2_0, 64, 9, 2, true}});
    const auto converse = [](Stack& stack) {
      return std::vector{stack.step(Path::decode, 1, 1, true), stack.step(Path::prompt, 2, 2),
                         stack.step(Path::decode, 2, 3, true), stack.step(Path::decode, 1, 1, true),
                         stack.step(Path::decode, 3, 4),       stack.step(Path::decode, 2, 3, true)};
    };
    Stack resident = open(weights);
    const auto expected = converse(resident);
    for (const char* policy : {"lend=on", "handoff=events,pin=off"}) {
      Stack stack = open(weights, tiers_for(weights, 0.4, 0.5), policy);
      EXPECT_EQ(converse(stack), expected) << policy;
      EXPECT_GT(stack.statistics().on_host, 0);
      const int64_t uses = stack.statistics().hits + stack.statistics().on_host + stack.statistics().over_link;
      stack.step(Path::decode, 1, 5, true);
      EXPECT_EQ(stack.statistics().hits + stack.statistics().on_host + stack.statistics().over_link, uses + 2);
    }
  }
}

TEST(Tiers, UseAPromptsMemoryAndKeepWhatIsHotWhenItGoesBack) {
  const ops::Tiers tiers = tiers_for(mixed(), 0.5, 0.5);
  Stack resident = open(mixed()), stack = open(mixed(), tiers, "lend=on");
  EXPECT_GT(stack.statistics().slots - stack.statistics().lent_slots, 0);
  EXPECT_GT(stack.statistics().slots, stack.statistics().experts);
  EXPECT_LE(stack.device->memory_bytes(), needs_of(mixed()).fixed_bytes + *tiers.cache_bytes);
  const auto misses_in = [&](Path path, int rows, int seed) {
    const int64_t before = stack.statistics().missed_bytes;
    EXPECT_EQ(stack.step(path, rows, seed), resident.step(path, rows, seed)) << rows << " rows";
    return stack.statistics().missed_bytes - before;
  };

  // The shorter prompt takes only some of the memory.
  for (const int rows : {2, 130}) {
    // The policy sees a step during the next, and its copies start in the third, which does not wait for them.
    for (int i = 0; i < 6; ++i) misses_in(Path::decode, 8, 1);
    EXPECT_EQ(misses_in(Path::decode, 8, 1), 0);
    for (int i = 0; i < 20; ++i) misses_in(Path::decode, 1, 2);
    const int64_t rescued = stack.statistics().rescued_bytes;
    misses_in(Path::prompt, rows, 3);
    EXPECT_GT(stack.statistics().rescued_bytes, rescued);
    EXPECT_EQ(misses_in(Path::decode, 1, 2), 0);
  }
  EXPECT_GT(misses_in(Path::decode, 8, 1), 0);
}

TEST(Tiers, UsePagesUntilAStepOrACheckpointReachesThem) {
  Weights weights(32, {{Q8_0, Q8_0, 32, 120, 6}});
  const auto matrix = [&] { return weights.random.matrix(Q8_0, 32, 32); };
  weights.attention = {1, 1, 32, false, matrix(), matrix(), matrix(), matrix(), {}, {}, {}, {}};
  Stack resident = open(weights), stack = open(weights, tiers_for(weights, 0, 0.5), "lend=on");
  const auto compare_steps = [&] {
    for (const int seed : {1, 2, 3}) EXPECT_EQ(stack.step(Path::decode, 8, seed), resident.step(Path::decode, 8, seed));
  };
  compare_steps();

  const std::vector loaded(stack.device->page_bytes(), std::byte{0xff});
  stack.device->load_page(5, loaded);
  const int64_t rescued = stack.statistics().rescued_bytes;
  EXPECT_GT(rescued, 0);
  compare_steps();
  stack.page = 9;
  compare_steps();
  EXPECT_GT(stack.statistics().rescued_bytes, rescued);
  std::vector<std::byte> saved(loaded.size());
  stack.device->save_page(5, saved);
  EXPECT_EQ(saved, loaded);
}

/// Notes how many rows each of the host's experts had.
struct WatchedHost final : ops::HostExperts {
  void reserve(const ops::FeedForwardWeights& like, int rows, int jobs) override { real->reserve(like, rows, jobs); }

  void compute(std::span<const ops::FeedForwardWeights> experts, std::span<const ops::HostJob> jobs,
               const float* inputs, float* results) override {
    for (const ops::HostJob& job : jobs) ++rows[job.expert];
    real->compute(experts, jobs, inputs, results);
  }

  std::unique_ptr<ops::HostExperts> real = cpu::open_host_experts(1);
  std::map<int, int> rows;
};

TEST(Tiers, GiveTheLinkTheExpertWithTheMostRows) {
  const Weights single(32, {{Q8_0, Q8_0, 32, 12, 3}});
  const auto rows_on_host = [&](double link_share) {
    const auto host = std::make_shared<WatchedHost>();
    ops::Tiers tiers = tiers_for(single, 0, link_share);
    tiers.host = host;
    Stack stack = open(single, tiers);
    host->rows.clear();
    stack.step(Path::decode, 8, 1);
    EXPECT_EQ(stack.statistics().on_host, std::ssize(host->rows));
    return host->rows;
  };
  // The smallest cache has one spare slot.
  std::map<int, int> expected = rows_on_host(0);
  expected.erase(std::ranges::max_element(expected, {}, [](const auto& entry) { return entry.second; }));
  EXPECT_EQ(rows_on_host(1), expected);
}

TEST(Tiers, KeepMoreSpareSlotsForLargerSteps) {
  const Weights many(32, {{Q8_0, Q8_0, 32, 96, 3}});
  Stack stack = open(many, tiers_for(many, 0.5, 1));
  stack.step(Path::decode, 8, 1);
  EXPECT_EQ(stack.statistics().over_link, 1);
  EXPECT_GT(stack.statistics().on_host, 1);
  stack.step(Path::decode, 1, 2);
  const ops::TierStatistics before = stack.statistics();
  stack.step(Path::decode, 3, 3);
  EXPECT_GT(stack.statistics().over_link - before.over_link, 1);
  EXPECT_EQ(stack.statistics().on_host, before.on_host);
}

/// TERRACE_STALL_STEPS makes it longer.
TEST(Tiers, NeverStall) {
  const Weights small(32, {{Q8_0, Q8_0, 32, 8, 3}, {Q8_0, Q8_0, 32, 8, 3}});
  const char* wanted = std::getenv("TERRACE_STALL_STEPS");
  const int steps = wanted != nullptr ? std::stoi(wanted) : 100, kinds = 7;
  Stack resident = open(small), stack = open(small, tiers_for(small, 0.6, 0.4, 3));
  std::vector<std::vector<uint32_t>> expected;
  for (int seed = 0; seed < kinds; ++seed) expected.push_back(resident.step(Path::decode, 1, seed));

  std::mt19937 random(1);
  std::array<int, 3> with_misses{};  // none, one, more
  for (int i = 0, seed = 0; i < steps; ++i) {
    if (random() % 3 == 0) seed = static_cast<int>(random() % kinds);
    const int64_t hits = stack.statistics().hits;
    ASSERT_EQ(stack.step(Path::decode, 1, seed), expected[seed]) << "step " << i;
    ++with_misses[std::min<int64_t>(small.used_by_token - (stack.statistics().hits - hits), 2)];
  }
  EXPECT_THAT(with_misses, testing::Each(testing::Gt(0)));
}

/// Computes until it is told to stop or to fail.
struct FaultyHost final : ops::HostExperts {
  void reserve(const ops::FeedForwardWeights& like, int rows, int jobs) override { real->reserve(like, rows, jobs); }

  void compute(std::span<const ops::FeedForwardWeights> experts, std::span<const ops::HostJob> jobs,
               const float* inputs, float* results) override {
    if (!jobs.empty() && failing) fail("a worker failed");
    if (!jobs.empty()) stopped.wait(true);
    real->compute(experts, jobs, inputs, results);
  }

  std::unique_ptr<ops::HostExperts> real = cpu::open_host_experts(1);
  std::atomic<bool> failing = false, stopped = false;
};

TEST(Tiers, EndInAnErrorWhenAWorkerStops) {
  for (const char* policy : {"handoff=flags", "handoff=events"}) {
    const auto host = std::make_shared<FaultyHost>();
    ops::Tiers tiers = tiers_for(mixed(), 0, 0);
    tiers.host = host;
    tiers.patience = 300ms;
    {
      Stack stack = open(mixed(), tiers, policy);
      host->stopped = true;
      EXPECT_THAT([&] { stack.step(Path::decode, 1, 1); }, ThrowsMessage<Error>(HasSubstr("did not")));
      EXPECT_THAT([&] { stack.step(Path::decode, 1, 1); }, ThrowsMessage<Error>(HasSubstr("after a step that failed")));
    }
    host->stopped = false;
    host->stopped.notify_all();
    tiers.host.reset();
    while (host.use_count() > 1) std::this_thread::sleep_for(1ms);
  }
}

TEST(Tiers, PassOnAWorkersError) {
  for (const char* policy : {"handoff=flags", "handoff=events"}) {
    const auto host = std::make_shared<FaultyHost>();
    ops::Tiers tiers = tiers_for(mixed(), 0, 0);
    tiers.host = host;
    Stack stack = open(mixed(), tiers, policy);
    host->failing = true;
    EXPECT_THAT([&] { stack.step(Path::decode, 1, 1); }, ThrowsMessage<Error>(HasSubstr("a worker failed")));
  }
}

TEST(Tiers, RefuseTooSmallACache) {
  ops::Tiers tiers = tiers_for(mixed(), 0, 0);
  --*tiers.cache_bytes;
  EXPECT_THAT([&] { open(mixed(), tiers); }, ThrowsMessage<Error>(HasSubstr("the expert cache needs at least")));
}

/// A simulated card, for tests to change.
struct SimulatedRuntime : gpu::Runtime {
  const gpu::Chip& chip() const override { return real->chip(); }
  gpu::CardMemory memory() override { return real->memory(); }
  std::unique_ptr<Runtime> another_queue() override { return real->another_queue(); }
  gpu::Memory allocate(size_t bytes) override { return real->allocate(bytes); }
  gpu::Memory allocate_host(size_t bytes) override { return allocate(bytes); }
  gpu::Memory pin(std::span<const std::byte> pages, gpu::Access access) override { return real->pin(pages, access); }
  void copy(void* to, const void* from, size_t bytes) override { real->copy(to, from, bytes); }
  void launch(std::string_view kernel, const gpu::Launch& shape, std::span<const std::byte> arguments,
              uint64_t* ended) override {
    real->launch(kernel, shape, arguments, ended);
  }
  std::function<void()> record(const std::function<void()>& work) override { return real->record(work); }
  void interject(std::function<void()> action) override { real->interject(std::move(action)); }
  void finish() override { real->finish(); }

  std::unique_ptr<Runtime> real = gpu::open_sim("sm_90", gpu::MatrixUse::none);
};

/// Its other queues launch nothing until they are waited for, or the test lets them.
struct LaggingRuntime final : SimulatedRuntime {
  using Launches = std::deque<std::function<void()>>;

  LaggingRuntime(Launches& waiting, bool lags) : launches(waiting), lagging(lags) {}

  std::unique_ptr<Runtime> another_queue() override { return std::make_unique<LaggingRuntime>(launches, true); }

  void launch(std::string_view kernel, const gpu::Launch& shape, std::span<const std::byte> arguments,
              uint64_t* ended) override {
    if (!lagging) return real->launch(kernel, shape, arguments, ended);
    launches.emplace_back([=, this, kept = std::vector(arguments.begin(), arguments.end())] {
      real->launch(kernel, shape, kept, ended);
    });
    launched = true;
  }

  void finish() override {
    for (; launched && !launches.empty(); launches.pop_front()) launches.front()();
  }

  Launches& launches;
  bool lagging, launched = false;
};

TEST(Tiers, DoNotWaitForTheCachesOwnCopies) {
  const Weights small(32, {{Q8_0, Q8_0, 32, 40, 3}, {Q4_0, Q8_0, 32, 8, 3}});
  Stack resident(small, gpu::open("sim:sm_90", kCapacity, {}, {}));
  for (const char* policy : {"", "pin=off", "lend=on"}) {
    LaggingRuntime::Launches launches;
    Stack stack(small, gpu::make_device("sim", std::make_unique<LaggingRuntime>(launches, false), kCapacity,
                                        policy_of(policy), tiers_for(small, 0.4, 0.3)));
    std::mt19937 random(1);
    size_t most_behind = 0;
    for (int step = 0; step < 24; ++step) {
      const Path path = step % 8 == 5 ? Path::prompt : Path::decode;
      const auto rows = static_cast<int>(1 + random() % 3), seed = static_cast<int>(random() % 12);
      ASSERT_EQ(stack.step(path, rows, seed), resident.step(path, rows, seed)) << policy << " step " << step;
      most_behind = std::max(most_behind, launches.size());
      for (; !launches.empty() && random() % 3 == 0; launches.pop_front()) launches.front()();
    }
    EXPECT_GT(most_behind, 1) << policy;
  }
}

/// Runs the first few carriers after each layer's fetches, until they have nothing left to bring.
struct CarryingRuntime final : SimulatedRuntime {
  static constexpr int kCarriers = 8;
  struct Carriers {
    std::optional<gpu::kernels::Carry> task;
    int running = kCarriers;
  };

  explicit CarryingRuntime(Carriers& shared) : carriers(shared) { larger.multiprocessors = 3 * kCarriers; }

  const gpu::Chip& chip() const override { return larger; }
  std::unique_ptr<Runtime> another_queue() override { return std::make_unique<CarryingRuntime>(carriers); }

  void launch(std::string_view kernel, const gpu::Launch& shape, std::span<const std::byte> arguments,
              uint64_t* ended) override {
    using gpu::kernels::Carry;
    real->launch(kernel, shape, arguments, ended);
    if (kernel == Carry::kName) {
      const auto& task = *reinterpret_cast<const Carry*>(arguments.data());
      carriers.task = Carry{.depot = task.depot, .last_ticket = task.last_ticket + 1000, .patience = 0};
    } else if (kernel == gpu::kernels::Resolve::kName && carriers.task) {
      gpu::launch_on(*real, *carriers.task, {carriers.running}, Carry::kSharedBytes);
    }
  }

  Carriers& carriers;
  gpu::Chip larger = real->chip();
};

TEST(Tiers, FetchFromTheDepotAsMuchAsAGuessHasBrought) {
  // Each part of the later layers' experts is several chunks.
  const Weights weights(128, {{Q2_0, Q2_0, 64, 40, 2}, {Q8_0, Q8_0, 96, 35, 2}, {Q4_0, Q8_0, 128, 30, 3}});
  Stack resident(weights, gpu::open("sim:sm_90", kCapacity, {}, {}));
  CarryingRuntime::Carriers carriers;
  Stack stack(weights, gpu::make_device("sim", std::make_unique<CarryingRuntime>(carriers), kCapacity,
                                        policy_of("graph=off"), tiers_for(weights, 0.5, 1)));
  int seed = 0;
  const auto carried_in = [&](int rows, int running, bool same_inputs) {
    carriers.running = running;
    stack.same_inputs = resident.same_inputs = same_inputs;
    const ops::TierStatistics before = stack.statistics();
    ++seed;
    EXPECT_EQ(stack.step(Path::decode, rows, seed), resident.step(Path::decode, rows, seed)) << "step " << seed;
    return std::pair(stack.statistics().carried - before.carried,
                     stack.statistics().carried_misses - before.carried_misses);
  };
  carried_in(1, CarryingRuntime::kCarriers, true);

  for (const int rows : {1, 2, 8}) {
    const auto [carried, wanted] = carried_in(rows, CarryingRuntime::kCarriers, true);
    EXPECT_GE(carried, rows == 8 ? 2 * gpu::kernels::kMostGuesses : 1);
    EXPECT_EQ(wanted, carried);
  }
  // With a carrier missing, the depot has only the chunks before that one's first.
  for (const int running : {1, 3, 5})
    EXPECT_NEAR(carried_in(3, running, true).second, running * (1 / 6.0 + 1 / 7.0), 1e-3);
  const auto [carried, wanted] = carried_in(2, CarryingRuntime::kCarriers, false);
  EXPECT_LT(wanted, carried);
}

TEST(GuessRecord, StopsPoorGuessesAndTriesAgain) {
  gpu::GuessRecord record;
  const auto guessing_steps = [&](double wanted) {
    int count = 0;
    for (int step = 0; step < 64; ++step) {
      const bool guesses = record.next_step_guesses();
      count += guesses ? 1 : 0;
      record.add(std::array{gpu::LayerLoad{.carried = guesses ? 10.0 : 0, .carried_misses = guesses ? wanted : 0}});
    }
    return count;
  };
  EXPECT_EQ(guessing_steps(1), 1 + 4);
  EXPECT_EQ(guessing_steps(5), 64 - 15);
  EXPECT_EQ(guessing_steps(3), 64);
}

/// Its driver refuses after some pins or allocations.
struct StingyRuntime final : SimulatedRuntime {
  StingyRuntime(int most_pins, int most_allocations) : pins(most_pins), allocations(most_allocations) {}

  gpu::Memory allocate(size_t bytes) override {
    if (allocations-- == 0) fail("out of memory");
    return real->allocate(bytes);
  }
  gpu::Memory pin(std::span<const std::byte> pages, gpu::Access access) override {
    return pins-- > 0 ? real->pin(pages, access) : nullptr;
  }

  int pins, allocations;
};

Stack open_stingy(int pins, int allocations) {
  return {mixed(), gpu::make_device("sim", std::make_unique<StingyRuntime>(pins, allocations), kCapacity, {},
                                    tiers_for(mixed(), 0.5, 1))};
}

TEST(Tiers, WorkWhenPinningFails) {
  Stack stack = open_stingy(0, -1);
  EXPECT_EQ(stack.converse(), open_stingy(1000, -1).converse());
  EXPECT_EQ(stack.statistics().pinning, "not pinned");
  EXPECT_FALSE(stack.statistics().pinned);
  EXPECT_EQ(stack.statistics().over_link, 0);
}

TEST(Tiers, EndInAnErrorWhicheverAllocationFails) {
  for (int allocations = 0;; ++allocations) {
    try {
      open_stingy(1000, allocations);
      EXPECT_GT(allocations, 5);
      return;
    } catch (const Error& error) {
      ASSERT_STREQ(error.what(), "out of memory");
    }
  }
}

int fetches(const gpu::kernels::SplitCosts& costs, const std::vector<int>& rows, int most = 100) {
  return costs.fetches(rows.data(), static_cast<int>(rows.size()), most);
}

TEST(Split, EndsBothSidesAsSoonAsItCan) {
  const gpu::kernels::SplitCosts costs{
      .link_start = 10, .link_expert = 30, .host_start = 5, .host_expert = 32, .host_row = 20};
  EXPECT_EQ(fetches(costs, {}), 0);
  EXPECT_EQ(fetches(costs, {1}), 0);
  EXPECT_EQ(fetches(costs, {2}), 1);
  EXPECT_EQ(fetches(costs, {1, 1, 1, 1, 1}), 3);
  EXPECT_EQ(fetches(costs, {1, 1, 1, 1, 1}, 2), 2);
  EXPECT_EQ(fetches(costs, {4, 4, 4, 4, 3}), 4);
  EXPECT_EQ(costs.fetches(std::array{1, 1, 1}.data(), 3, 100, 2.5F), 3);
  for (const int share : {0, 1, 2, 3, 4}) EXPECT_EQ(fetches(gpu::Split::fixed(share / 4.0), {5, 1, 1, 1}), share);
}

TEST(Split, LearnsWhatEachSideTakesAndShrugsOffAStall) {
  gpu::Split split({.start = 5e-6, .expert = 30e-6, .further_row = 0.5}, 30e-6);
  const auto run_step = [&](double stall) {
    for (int layer = 0; layer < 48; ++layer) {
      const int experts = 1 + layer % 4, further = layer % 3;
      split.add({.fetches = experts,
                 .host_experts = experts,
                 .host_jobs = experts + further,
                 .host_seconds = 20e-6 + 80e-6 * (experts + 0.5 * further) + (layer == 0 ? stall : 0),
                 .device_seconds = 50e-6 + 40e-6 * experts});
    }
    split.update();
  };
  for (int step = 0; step < 100; ++step) run_step(step == 99 ? 1 : 0);
  const gpu::kernels::SplitCosts costs = split.costs();
  EXPECT_NEAR(costs.link_start, 50e-6, 2e-6);
  EXPECT_NEAR(costs.link_expert, 40e-6, 1e-6);
  EXPECT_NEAR(costs.host_expert, 80e-6, 2e-6);
  EXPECT_NEAR(costs.host_row, 40e-6, 1e-6);

  // A side that gets no work is tried again in the end.
  for (int step = 0; step < 300; ++step) split.update();
  EXPECT_NEAR(split.costs().host_expert, 30e-6, 1e-6);
}

}  // namespace
}  // namespace terrace
