#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backend/devices.h"
#include "backend/gpu/open.h"
#include "base/file.h"
#include "contract/selftest.h"
#include "format/scratch.h"
#include "tune/search.h"
#include "tune/table.h"

namespace terrace::tune {
namespace {

using gpu::Site;
using gpu::Tuning;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

const Site kNarrow{"product", {1}}, kWide{"product", {2}}, kOther{"other", {3}};

/// What a way does at a site of a made-up step.
struct Effect {
  double seconds;
  float logit = 0;
  bool fails = false;
};

Step made_up_step(Tuning& tuning, const std::map<Site, std::vector<Effect>>& sites) {
  const auto run = [&tuning, sites] {
    Effect total{0, 1};
    for (const auto& [site, effects] : sites) {
      const Effect& effect = effects[tuning.way(site, static_cast<int>(effects.size()))];
      if (effect.fails) fail("the launch does not fit");
      total = {total.seconds + effect.seconds, total.logit + effect.logit};
    }
    return total;
  };
  return {[run] { return std::vector{0.0F, run().logit}; }, [run] { return run().seconds; }};
}

TEST(Search, TakesTheFastestWayThatGainsEnough) {
  Tuning tuning;
  const Findings found =
      Search(tuning).tune(made_up_step(tuning, {{kNarrow, {{5}, {4}, {2}, {3}}}, {kWide, {{5}, {4.999}}}}));
  EXPECT_THAT(tuning.chosen(), ElementsAre(Pair(kNarrow, 2)));
  EXPECT_THAT((std::array{found.sites, found.candidates, found.changed_sites}), ElementsAre(2, 4, 1));
  EXPECT_EQ(found.seconds_before, 10);
  EXPECT_EQ(found.seconds_after, 7);
}

TEST(Search, RejectsAWayThatFailsOrChangesABit) {
  Tuning tuning;
  const Findings found =
      Search(tuning).tune(made_up_step(tuning, {{kNarrow, {{5}, {1, 0x1p-23F}, {4}, {1, 0, true}}}}));
  EXPECT_THAT(tuning.chosen(), ElementsAre(Pair(kNarrow, 2)));
  EXPECT_THAT(found.rejections, ElementsAre("way 1 of product [1, 0, 0, 0, 0, 0]: it changes the logits",
                                            HasSubstr("the launch does not fit")));
}

TEST(Search, IsNotFooledByOneLuckyRun) {
  Tuning tuning;
  Step step = made_up_step(tuning, {{kNarrow, {{5}, {6}}}});
  bool lucky = true;
  step.seconds = [&, usual = step.seconds] { return usual() == 6 && std::exchange(lucky, false) ? 1 : usual(); };
  Search(tuning).tune(step);
  EXPECT_FALSE(lucky);
  EXPECT_THAT(tuning.chosen(), IsEmpty());
}

TEST(Search, DropsAWayThatGainedOnlyDuringItsOwnTurns) {
  Tuning tuning;
  Step step = made_up_step(tuning, {{kNarrow, {{5}, {6}}}});
  int lucky_runs = 8;
  step.seconds = [&, usual = step.seconds] { return usual() == 6 && lucky_runs-- > 0 ? 1 : usual(); };
  const Findings found = Search(tuning).tune(step);
  EXPECT_LT(lucky_runs, 0);
  EXPECT_THAT(tuning.chosen(), IsEmpty());
  EXPECT_EQ(std::tuple(found.changed_sites, found.seconds_before, found.seconds_after), std::tuple(0, 5, 5));
}

TEST(Search, DecidesEachSiteOnceAndKeepsThoseOfOtherModels) {
  Tuning tuning;
  tuning.choose(kNarrow, 1);
  tuning.choose(kOther, 1);
  Search search(tuning);
  EXPECT_EQ(search.tune(made_up_step(tuning, {{kNarrow, {{1}, {2}}}})).seconds_before, 1);
  EXPECT_EQ(search.tune(made_up_step(tuning, {{kNarrow, {{2}, {1}}}, {kWide, {{2}, {1}}}})).sites, 1);
  EXPECT_THAT(tuning.chosen(), ElementsAre(Pair(kOther, 1), Pair(kWide, 1)));
}

TEST(Search, DropsWaysThatFailOrEscapeTheContract) {
  Tuning tuning;
  tuning.choose(kNarrow, 1);
  tuning.choose(kWide, 2);
  tuning.choose(kOther, 1);
  const auto check = [](const std::shared_ptr<Tuning>& used) {
    return used->way({"product", {9}}, 3) == 2 ? "a lost tail" : "";
  };
  EXPECT_THAT(drop_faulty_ways(tuning, check), ElementsAre("way 1 of other: no case of the contract takes it",
                                                           "way 2 of product: it fails the contract: a lost tail"));
  EXPECT_THAT(tuning.chosen(), ElementsAre(Pair(kNarrow, 1)));
}

TEST(Tuning, AWayOutOfRangeIsTheDefault) {
  Tuning tuning;
  tuning.choose(kNarrow, 3);
  tuning.choose(kWide, -1);
  EXPECT_EQ(tuning.way(kNarrow, 4), 3);
  EXPECT_EQ(tuning.way(kNarrow, 3), 0);
  EXPECT_EQ(tuning.way(kWide, 3), 0);
}

using Table = ScratchTest;

TEST_F(Table, ComesBackOnlyForItsOwnKeyAndVersion) {
  const TableKey key{"H100", "CUDA 13", "build 1", ""};
  const std::filesystem::path path = table_path(folder_ / "new", "cuda");
  EXPECT_EQ(path.filename(), "tuning-cuda-0.json");
  Tuning tuning;
  tuning.choose({"product", {int64_t{1} << 40, 2, 3, 4, 5, 6}}, 2);
  write_table(path, key, tuning);
  EXPECT_EQ(read_table(path, key).chosen(), tuning.chosen());

  EXPECT_FAILS(read_table(path, {"H200", "CUDA 13", "build 1", ""}), "with the chip 'H100', not 'H200'");
  EXPECT_FAILS(read_table(path, {"H100", "CUDA 14", "build 1", ""}), "with the libraries 'CUDA 13'");
  EXPECT_FAILS(read_table(path, {"H100", "CUDA 13", "build 2", ""}), "with the build 'build 1'");
  EXPECT_FAILS(read_table(path, {"H100", "CUDA 13", "build 1", "tuned=off"}), "with the policy ''");
  const std::string text = read_file(path);
  const auto with = [&](const std::string& old, const std::string& fresh) {
    return write("changed.json", std::string(text).replace(text.find(old), old.size(), fresh));
  };
  EXPECT_FAILS(read_table(with("\"version\":1", "\"version\":2"), key), "is from another version");
  EXPECT_FAILS(read_table(with(",5,6]", "]"), key), "is damaged");
  EXPECT_FAILS(read_table(with("\"way\":2", "\"way\":[]"), key), "is damaged");
  EXPECT_FAILS(read_table(with("}", ""), key), "changed.json");
}

/// Way n of every kind at once, for each n.
TEST(Ways, AllKeepTheContract) {
  for (const std::string& device : contract::device_names(TERRACE_SIM == 1)) {
    if (device.starts_with("cpu")) continue;
    gpu::Policy policy;
    policy.tuning = std::make_shared<Tuning>();
    for (int way = 0, most_ways = 1; way < most_ways;) {
      EXPECT_EQ(contract::first_fault(contract::make_gpu_target(device, policy)), "") << device << ", way " << way;
      ++way;
      for (const auto& [site, ways] : policy.tuning->take_met()) {
        policy.tuning->choose_everywhere(site.kind, way);
        most_ways = std::max(most_ways, ways);
      }
      ASSERT_GT(most_ways, 1);
    }
  }
}

}  // namespace
}  // namespace terrace::tune
