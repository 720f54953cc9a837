#include "memory/expert_store.h"

#include <map>
#include <numeric>
#include <thread>
#include <utility>

#include "base/random_text.h"
#include "format/scratch.h"
#include "memory/speed_trial.h"
#include "memory/store_wishes.h"

namespace terrace {
namespace {

using ops::ExpertId;
using ops::StepKind;

/// Three layers, of which the second has larger experts.
class Store : public ScratchTest, public testing::WithParamInterface<ReadQueue::Method> {
 protected:
  static constexpr int kExperts = 24, kUsed = 2, kLayers = 3;

  Store() {
    const std::byte* next = file_.bytes().data() + 34;
    for (const int rows : {5, 21, 5}) {
      ops::MixtureWeights& layer = layers_.emplace_back();
      layer.used = kUsed;
      const auto matrix = [&] { return MatrixView{TensorType::F32, 60, rows, std::exchange(next, next + 240 * rows)}; };
      for (int e = 0; e < kExperts; ++e) layer.experts.push_back({matrix(), matrix(), matrix()});
    }
  }

  /// With room for so many of a layer's experts.
  void open(int slots, std::vector<float> history = {}) {
    store_ = open_expert_store({.bytes = slots * 3 * (8192 + 12288 + 8192) + 1000,
                                .files = {&file_},
                                .method = GetParam(),
                                .guesses = true,
                                .history = [history] { return history; }});
    for (const ops::MixtureWeights& layer : layers_) store_->add_layer(layer);
    store_->allocate();
    store_->fill();
  }

  std::string bytes_in(const ops::FeedForwardWeights& expert) const {
    std::string text;
    for (const MatrixView& view : {expert.gate, expert.up, expert.down}) {
      text += text_of({view.data, static_cast<size_t>(view.bytes())});
    }
    return text;
  }

  bool is_right(ExpertId id) const {
    return bytes_in(store_->experts(id.layer)[id.expert]) == bytes_in(layers_[id.layer].experts[id.expert]);
  }

  void visit(int layer, const std::vector<int32_t>& wanted) {
    std::vector<int32_t> seen;
    ASSERT_TRUE(store_->visit(layer, wanted, [&](std::span<const int32_t> group) {
      EXPECT_TRUE(std::ranges::is_sorted(group));
      for (const int32_t expert : group) EXPECT_TRUE(is_right({layer, seen.emplace_back(expert)}));
    }));
    std::ranges::sort(seen);
    EXPECT_EQ(seen, wanted);
  }

  /// Returns how many came from the disk.
  int64_t decode(int layer, const std::vector<int32_t>& wanted) {
    const int64_t before = store_->statistics().decode.misses;
    store_->begin_step(StepKind::decode, 1);
    visit(layer, wanted);
    store_->end_step({});
    return store_->statistics().decode.misses - before;
  }

  const std::string content_ = random_text(34 + kExperts * 3 * 240 * 31);
  const File file_{write("experts", content_)};
  std::vector<ops::MixtureWeights> layers_;
  std::unique_ptr<ops::ExpertStore> store_;
};

INSTANTIATE_TEST_SUITE_P(ByEachMethod, Store, testing::Values(ReadQueue::Method::best, ReadQueue::Method::threads));

TEST_P(Store, GivesTheFilesBytesWhileAnotherThreadHoldsExperts) {
  for (const int slots : {0, 9, kExperts}) {
    open(slots);
    std::minstd_rand random(slots + 1);
    const std::jthread cache([&](const std::stop_token& stop) {
      for (std::minstd_rand own; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(50))) {
        const ExpertId id{static_cast<int>(own() % kLayers), static_cast<int>(own() % kExperts)};
        store_->set_on_device(id, own() % 4 == 0);
        if (!store_->hold(id)) continue;
        std::this_thread::yield();
        EXPECT_TRUE(is_right(id));
        store_->release(id);
      }
    });
    for (int step = 0; step < 30; ++step) {
      const bool is_prompt = step % 4 == 3;
      store_->begin_step(is_prompt ? StepKind::prompt : StepKind::decode, step % 8 == 7 ? 1000 : 2);
      for (int layer = 0; layer < kLayers; ++layer) {
        std::vector<int32_t> wanted;
        std::vector<ops::ExpertGuess> guesses;
        for (int expert = 0; expert < kExperts; ++expert) {
          if (random() % 6 < (is_prompt ? 5U : 1U)) wanted.push_back(expert);
          if (random() % 12 == 0) guesses.push_back({expert, 1});
        }
        if (is_prompt) store_->expect(layer, wanted);
        if (!is_prompt && layer + 1 < kLayers) store_->guess(layer, kLayers - 1, guesses);
        visit(layer, wanted);
      }
      store_->end_step({});
    }
    EXPECT_EQ(store_->statistics().decode.misses > 0, slots < kExperts);
    EXPECT_EQ(store_->statistics().slots, slots > 0 ? kLayers * slots : 8);
  }
}

TEST_P(Store, LeavesWhatItOffersInPlaceThroughTheStep) {
  open(12);
  std::minstd_rand random;
  std::map<std::pair<int, int>, ops::FeedForwardWeights> offered;
  for (int step = 0; step < 40; ++step) {
    const bool is_prompt = step % 10 == 5;
    store_->begin_step(is_prompt ? StepKind::prompt : StepKind::decode, 1);
    if (!is_prompt) {
      store_->offer([&](ExpertId id, bool is_offered) {
        offered.erase({id.layer, id.expert});
        if (is_offered) offered[{id.layer, id.expert}] = store_->experts(id.layer)[id.expert];
      });
      EXPECT_EQ(offered.size(), 18) << "all but two windows, of 6 and of 3";
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      std::vector<int32_t> wanted;
      for (int expert = 0; expert < kExperts; ++expert) {
        if (random() % 2 == 0) wanted.push_back(expert);
      }
      visit(layer, wanted);
    }
    for (const auto& [id, expert] : offered) {
      EXPECT_TRUE(is_prompt || bytes_in(expert) == bytes_in(layers_[id.first].experts[id.second])) << step;
    }
    store_->end_step({});
  }
}

TEST_P(Store, StartsWithWhatWasUsedMostAndKeepsItThroughAPrompt) {
  std::vector<float> history(kLayers * kExperts);
  history[kExperts + 20] = history[kExperts + 23] = 1;
  open(8, history);
  EXPECT_EQ(decode(1, {0, 20, 23}), 0);
  EXPECT_EQ(decode(1, {15, 20}), 1);

  std::vector<int32_t> all(kExperts);
  std::iota(all.begin(), all.end(), 0);
  store_->begin_step(StepKind::prompt, 1000);
  for (int layer = 0; layer < kLayers; ++layer) visit(layer, all);
  store_->end_step({});
  EXPECT_EQ(decode(1, {0, 15, 20, 23}), 0);
  const ops::StoreStatistics::Traffic prompt = store_->statistics().prompt;
  EXPECT_EQ(prompt.read_bytes, prompt.missed_bytes);
}

TEST_P(Store, GivesUpFirstWhatStaysOnTheDevice) {
  open(8);
  store_->set_on_device({1, 0}, true);
  EXPECT_EQ(decode(1, {20}), 1);
  for (int expert = 0; expert < 8; ++expert) EXPECT_EQ(store_->has({1, expert}), expert != 0);
}

TEST_P(Store, ReadsAGuessOnceAndCountsWhetherItWasRight) {
  open(8);
  store_->begin_step(StepKind::decode, 1);
  store_->guess(0, 1, std::array<ops::ExpertGuess, 2>{{{17, 2}, {22, 1}}});
  visit(0, {0});
  visit(1, {1, 17});
  const ops::StoreStatistics seen = store_->statistics();
  EXPECT_EQ(std::tuple(seen.guesses, seen.right_guesses, seen.decode.misses), std::tuple(2, 1, 1));
  EXPECT_EQ(seen.decode.read_bytes, 2 * seen.decode.missed_bytes);
  store_->end_step({});

  // The wrong one outlasts what was never used, and is a miss at its first use.
  while (!store_->has({1, 22})) store_->tend();
  for (const int expert : {10, 11, 12}) decode(1, {expert});
  const int64_t read_bytes = store_->statistics().decode.read_bytes;
  EXPECT_EQ(decode(1, {22}), 1);
  EXPECT_EQ(decode(1, {22}), 0);
  EXPECT_EQ(store_->statistics().decode.read_bytes, read_bytes);
  EXPECT_EQ(store_->statistics().decode.early_misses, 1);
}

TEST_P(Store, FailsOnlyTheStepsThatNeedWhatCannotBeRead) {
  open(8);
  std::filesystem::resize_file(file_.path(), file_.size() - 1);
  store_->begin_step(StepKind::decode, 1);
  store_->guess(1, 2, std::array{ops::ExpertGuess{kExperts - 1, 2}});
  visit(1, {20});
  visit(2, {0, 21});
  store_->check();

  const auto unused = [](std::span<const int32_t> /*group*/) { ADD_FAILURE() << "a broken expert was used"; };
  EXPECT_FALSE(store_->visit(2, std::array{kExperts - 1}, unused));
  EXPECT_FAILS(store_->check(), "experts became shorter");
  EXPECT_FALSE(store_->has({2, kExperts - 1}));
  write("experts", content_);
  EXPECT_EQ(decode(2, {kExperts - 1}), 1);
  store_->check();

  std::filesystem::resize_file(file_.path(), 1000);
  EXPECT_FAILS(open(8), "experts became shorter");
}

TEST(StoreWishes, TrustEachKindOfGuessByItsOwnRecord) {
  StoreWishes wishes;
  const auto step = [&](const std::vector<int32_t>& far_wanted) {
    wishes.guess(9, 9, 10, std::array<ops::ExpertGuess, 2>{{{1, 10}, {2, 1}}});
    wishes.guess(1, 1, 10, std::array{ops::ExpertGuess{3, 1}});
    std::vector<int32_t> listed;
    while (const auto id = wishes.first(0.5)) {
      listed.push_back(id->expert);
      wishes.remove(*id);
    }
    wishes.settle(1, std::array{3});
    if (!far_wanted.empty()) wishes.settle(9, far_wanted);
    wishes.pass(10);
    return listed;
  };
  const auto after_many = [&](const std::vector<int32_t>& far_wanted) {
    for (int i = 0; i < 200; ++i) step(far_wanted);
    return step(far_wanted);
  };
  EXPECT_THAT(step({1}), testing::ElementsAre(3, 1, 2));
  EXPECT_THAT(after_many({1}), testing::ElementsAre(3, 1));
  EXPECT_THAT(after_many({}), testing::ElementsAre(3));
  EXPECT_THAT(after_many({2}), testing::ElementsAre(3, 2));
}

TEST(SpeedTrial, FollowsWhicheverWayIsFaster) {
  SpeedTrial trial;
  std::minstd_rand random;
  const auto steps_on = [&](double seconds_when_on) {
    int count = 0;
    for (int step = 0; step < 2000; ++step) {
      const double noise = 0.1 * static_cast<double>(random() % 100) / 100 + (step % 97 == 0 ? 50 : 0);
      count += step >= 1000 && trial.is_on() ? 1 : 0;
      trial.add_step(1, (trial.is_on() ? seconds_when_on : 1) + noise);
    }
    return count;
  };
  EXPECT_GT(steps_on(0.9), 900);
  EXPECT_LT(steps_on(1.1), 100);
  EXPECT_GT(steps_on(0.9), 900);
}

TEST(SpeedTrial, SeesASmallGainThroughAVaryingLoad) {
  for (const double gain : {0.05, -0.05}) {
    SpeedTrial trial;
    std::minstd_rand random;
    int wrong = 0;
    for (int step = 0; step < 1000; ++step) {
      const auto load = static_cast<double>(random() % 10);
      wrong += trial.is_on() != (gain > 0) ? 1 : 0;
      trial.add_step(1, 1 + load / 15 - (trial.is_on() ? gain : 0), load);
    }
    EXPECT_LT(wrong, 60) << gain;
  }
}

}  // namespace
}  // namespace terrace
