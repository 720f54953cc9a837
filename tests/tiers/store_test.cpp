// A stack of mixtures gives the same bytes when its experts come from disk.

#include "base/file_watch.h"
#include "format/scratch.h"
#include "memory/expert_store.h"
#include "tiers/stack.h"

namespace terrace {
namespace {

/// The first two layers can guess each other's experts, and the last is a draft head's.
class FromDisk : public ScratchTest {
 protected:
  explicit FromDisk(const std::vector<Shape>& shapes = {{Q8_0, Q8_0, 32, 18, 3},
                                                        {Q4_0, Q8_0, 32, 18, 3},
                                                        {Q8_0, Q4_0, 32, 6, 2, true}})
      : weights_(32, shapes) {
    const auto for_views = [&](const auto& visit) {
      for (ops::MixtureWeights& layer : weights_.layers) {
        for (auto& [gate, up, down] : layer.experts) {
          for (MatrixView* view : {&gate, &up, &down}) visit(*view);
        }
      }
    };
    for_views([&](MatrixView& view) { content_ += text_of({view.data, static_cast<size_t>(view.bytes())}); });
    const std::byte* next = file_.emplace(write("experts", content_)).bytes().data() + 2;
    for_views([&](MatrixView& view) { view.data = std::exchange(next, next + view.bytes()); });
  }

  /// Experts this small all take the same room.
  std::shared_ptr<ops::ExpertStore> store_of(int slots) const {
    return open_expert_store({.bytes = slots * 3 * 8192, .files = {&*file_}, .guesses = true});
  }

  /// Without a `policy`, on the CPU.
  Stack open_on(std::optional<std::string_view> policy, std::shared_ptr<ops::ExpertStore> store = nullptr,
                std::optional<double> link_share = {}) const {
    if (!policy) return {weights_, cpu::open(kCapacity, 2, {}, std::move(store))};
    const ops::Tiers tiers = store ? tiers_for(weights_, 0.3, link_share) : ops::Tiers{};
    return {weights_, gpu::open(gpu_name(), kCapacity, policy_of(*policy), tiers, std::move(store))};
  }

  static auto talk(Stack& stack) {
    std::vector<std::vector<uint32_t>> results = stack.converse();
    results.push_back(stack.step(Path::decode, 2, 5, true));
    results.push_back(stack.step(Path::prompt, 100, 6));
    results.push_back(stack.step(Path::decode, 1, 7));
    return results;
  }

  Weights weights_;
  std::string content_ = "..";
  std::optional<File> file_;
};

TEST_F(FromDisk, TheCpuGivesTheSameBytesWithAnyStore) {
  Stack mapped = open_on({});
  const auto expected = talk(mapped);
  for (const int slots : {0, 12, 42}) {
    const auto store = store_of(slots);
    Stack stack = open_on({}, store);
    EXPECT_EQ(talk(stack), expected) << slots << " slots";
    EXPECT_EQ(store->statistics().decode.misses > 0, slots < 42);
  }
}

TEST_F(FromDisk, AGpuGivesTheSameBytesUnderEveryPolicy) {
  Stack resident = open_on("");
  const auto expected = talk(resident);
  for (const auto& [policy, slots] :
       {std::pair("", 12), {"lend=on", 0}, {"lend=on", 24}, {"handoff=events,pin=off", 12}}) {
    const auto store = store_of(slots);
    Stack stack = open_on(policy, store);
    EXPECT_EQ(talk(stack), expected) << policy;
    EXPECT_GT(store->statistics().decode.misses, 0) << policy;
    EXPECT_GT(store->statistics().prompt.misses, 0) << policy;
    EXPECT_GT(stack.statistics().copied_bytes, 0) << policy;
  }
}

TEST_F(FromDisk, TheLinkFetchesWhatTheStoreOffersWhileOtherSlotsChangeHands) {
  Stack resident = open_on("");
  for (const std::string_view policy : {"", "handoff=events"}) {
    const auto store = store_of(20);
    Stack stack = open_on(policy, store, 1);
    for (int seed = 0; seed < 24; ++seed) {
      const Path path = seed == 12 ? Path::prompt : Path::decode;
      const int rows = path == Path::prompt ? 100 : 1 + seed % 3;
      ASSERT_EQ(stack.step(path, rows, seed, seed % 5 == 4), resident.step(path, rows, seed, seed % 5 == 4)) << seed;
    }
    const ops::TierStatistics seen = stack.statistics();
    const ops::StoreStatistics::Traffic traffic = store->statistics().decode;
    EXPECT_GT(seen.over_link, 10) << policy;
    EXPECT_GT(traffic.misses, 10) << policy;
    EXPECT_EQ(traffic.hits + traffic.misses, seen.over_link + seen.on_host) << policy;
  }
}

TEST_F(FromDisk, WritingBackSparesTheDisk) {
  Stack resident = open_on("");
  const auto misses_with = [&](std::string_view policy) {
    const auto store = store_of(36);
    Stack stack = open_on(policy, store, 1);
    for (int seed = 0; seed < 60; ++seed) {
      EXPECT_EQ(stack.step(Path::decode, 1, seed), resident.step(Path::decode, 1, seed)) << policy << seed;
    }
    EXPECT_EQ(stack.statistics().written_back_bytes > 0, policy == "writeback=on");
    return store->statistics().decode.misses;
  };
  EXPECT_LT(misses_with("writeback=on"), misses_with("writeback=off"));
}

TEST_F(FromDisk, GuessesAreRightWhereLayersHaveTheSameInputs) {
  for (const std::optional<std::string_view> policy : {std::optional<std::string_view>(), {""}}) {
    int64_t guesses = 0;
    // In later steps a guess may reach the cache by itself before it is wanted.
    for (const int seed : {1, 2, 3}) {
      const auto store = store_of(16);
      Stack stack = open_on(policy, store);
      stack.same_inputs = true;
      stack.step(Path::decode, 3, seed);
      guesses += store->statistics().guesses;
      EXPECT_EQ(store->statistics().right_guesses, store->statistics().guesses);
    }
    EXPECT_GT(guesses, 2);
  }
}

class ManyLayersFromDisk : public FromDisk {
 protected:
  ManyLayersFromDisk() : FromDisk(std::vector<Shape>(14, {Q8_0, Q8_0, 32, 18, 3})) {}
};

TEST_F(ManyLayersFromDisk, AGpuGuessesRightAtEveryDistance) {
  const auto store = store_of(64);
  Stack resident = open_on(""), stack = open_on("", store);
  stack.same_inputs = resident.same_inputs = true;
  EXPECT_EQ(stack.step(Path::decode, 2, 1), resident.step(Path::decode, 2, 1));
  const ops::StoreStatistics seen = store->statistics();
  EXPECT_EQ(seen.right_guesses, seen.guesses);
  EXPECT_GT(seen.guesses, 8);
}

/// A layer applies only routers of its own type. With two types in turn the nearest is 4 layers on, and with three 12.
TEST_F(ManyLayersFromDisk, AGpuGuessesFarAheadWhereItCannotGuessNearer) {
  for (const auto& [types, layers] : {std::pair(3, 14), {2, 8}}) {
    weights_.layers.resize(layers);
    for (int l = 0; l < layers; ++l) {
      weights_.layers[l].router = weights_.random.matrix(std::array{BF16, F16, F32}[l % types], 32, 18);
    }
    const auto store = store_of(32);
    Stack resident = open_on(""), stack = open_on("", store);
    stack.same_inputs = resident.same_inputs = true;
    EXPECT_EQ(stack.step(Path::decode, 2, 1), resident.step(Path::decode, 2, 1));
    EXPECT_GT(store->statistics().guesses, 0) << types;
    EXPECT_EQ(store->statistics().right_guesses, store->statistics().guesses) << types;
  }
}

TEST_F(FromDisk, ADeviceGoesOnAfterAStepThatCouldNotRead) {
  for (const std::optional<std::string_view> policy : {std::optional<std::string_view>(), {""}}) {
    Stack whole = open_on(policy), stack = open_on(policy, store_of(8));
    for (const Path path : {Path::decode, Path::prompt}) {
      const auto expected = whole.step(path, 4, 1);
      std::filesystem::resize_file(file_->path(), 100);
      EXPECT_FAILS(stack.step(path, 4, 1), "experts became shorter");
      write("experts", content_);
      for (int again = 0; again < 2; ++again) EXPECT_EQ(stack.step(path, 4, 1), expected);
    }
  }
}

TEST_F(FromDisk, ACacheGoesOnAfterItCouldNotGatherFromTheMappedFile) {
  Stack resident = open_on("");
  const auto expected = talk(resident);
  for (const Path path : {Path::decode, Path::prompt}) {
    FileWatch watch(std::array{&std::as_const(*file_)});
    Stack stack = open(weights_, tiers_for(weights_, 0.3, 0), "pin=off");
    stack.step(Path::prompt, 100, 6);
    const int64_t copied = stack.statistics().copied_bytes;
    std::filesystem::resize_file(file_->path(), 0);
    EXPECT_FAILS(watch.guard([&] { stack.step(path, 4, 1); }), "experts became shorter");
    EXPECT_EQ(stack.statistics().copied_bytes, copied);
    write("experts", content_);
    watch.guard([&] { EXPECT_EQ(talk(stack), expected); });
    EXPECT_GT(stack.statistics().copied_bytes, copied);
  }
}

TEST_F(FromDisk, TheCensusNamesTheFastestPlaceOfEachExpert) {
  const auto count = [](const Stack& stack) {
    std::array<int, 3> counts{};
    for (const ops::LayerCensus& layer : stack.device->expert_census()) {
      for (const ops::ExpertPlace place : layer.places) ++counts[static_cast<int>(place)];
    }
    return counts;
  };
  EXPECT_THAT(count(open_on("")), testing::ElementsAre(42, 0, 0));
  EXPECT_THAT(count(open_on({})), testing::ElementsAre(0, 42, 0));
  EXPECT_THAT(count(open_on({}, store_of(12))), testing::ElementsAre(0, 12, 30));
  const int cached = count(open(weights_, tiers_for(weights_, 0.3, 0)))[0];
  EXPECT_GT(cached, 0);
  EXPECT_THAT(count(open_on("", store_of(12))), testing::ElementsAre(cached, 12, 30 - cached));

  Stack on_cpu = open_on({}), on_gpu = open_on("");
  for (Stack* stack : {&on_cpu, &on_gpu}) stack->step(Path::decode, 3, 1);
  EXPECT_EQ(on_cpu.device->expert_census()[1].uses, on_gpu.device->expert_census()[1].uses);
}

}  // namespace
}  // namespace terrace
