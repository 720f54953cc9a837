// The harness itself: its gates can fail, and a chip's first start acts on what they find.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "base/error.h"
#include "base/file.h"
#include "contract/cases.h"
#include "contract/first_start.h"
#include "contract/planted.h"
#include "contract/resources.h"
#include "contract/selftest.h"
#include "contract/sums.h"
#include "format/scratch.h"

namespace terrace::contract {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

TEST(Planted, EachFlawIsCaughtByItsGate) {
  for (const auto& [flaw, gate, description] : kControls) EXPECT_TRUE(rejects(gate, flaw)) << description;
}

TEST(Planted, EveryGateHasAFlawAndPassesTheKernelWithoutOne) {
  for (int i = 0; i < std::ssize(kGateNames); ++i) {
    EXPECT_GT(std::ranges::count(kControls, static_cast<Gate>(i), &Control::gate), 0) << kGateNames[i];
    EXPECT_FALSE(rejects(static_cast<Gate>(i), Flaw::none)) << kGateNames[i];
  }
}

TEST(Planted, NarrowSumsMissInEveryOrder) { EXPECT_TRUE(narrow_sums_miss()); }

TEST(Resources, GridsMustSuitBothVendors) {
  const auto check = [](std::array<int, 3> grid) { require_launches_fit({.launches = {{"k", grid, 1024, 1024}}}); };
  EXPECT_NO_THROW(check({(1 << 22) - 1, 65535, 65535}));
  for (const std::array grid : {std::array{1 << 22, 1, 1}, {1, 65536, 1}, {1, 1, 65536}, {0, 1, 1}}) {
    EXPECT_THROW(check(grid), Error);
  }
}

TEST(Selftest, ReportsAFaultWithItsCaseAndGate) {
  const Report report = selftest(planted_target(Flaw::bf16_accumulator), {.filter = "sums_product_F32"});
  EXPECT_THAT(describe(report), HasSubstr("FAULT sums_product_F32 (true fp32 sums): on the prompt path at position 0"));
}

/// For devices whose memory is the host's.
void expect_overrun_seen(const std::string& device) {
  const Rig rig(make_target(device), find_case("product_F32_1x32"));
  rig.check_guards();
  const ops::Rows& x = rig.operation().inputs[0].rows;
  x.values[Rig::kCapacity.rows * x.width] = 0;
  EXPECT_THAT([&] { rig.check_guards(); }, ThrowsMessage<Error>(HasSubstr("past the end")));
}

TEST(Audit, SeesAnOverrunOnTheCpu) { expect_overrun_seen("cpu"); }

#if TERRACE_SIM
TEST(Audit, SeesAnOverrunOnAGpu) { expect_overrun_seen("sim:sm_90"); }

TEST(Audit, RecordsAGpusLaunches) {
  Rig rig(make_target("sim:sm_90"), find_case("product_F32_1x32"));
  rig.run(ops::Path::decode, {{}});
  EXPECT_GT(std::ranges::count(rig.audit().launches, "find_best", &ops::Audit::Launch::kernel), 0);
  EXPECT_EQ(rig.audit().planned_shared_bytes, 99 << 10);
}

// The contract allows a head to do without either, so this shows that its cases reach them.
TEST(Cases, ReachAGpusLeadersAndShortlists) {
  Rig wide(make_target("sim:sm_90"), find_case("head_leaders")),
      guessing(make_target("sim:sm_90"), find_case("shortlist_Q8_0"));
  wide.run(ops::Path::decode, {{.tokens = 3}});
  EXPECT_GE(wide.operation().head->leaders(0).size(), ops::kLeaders);
  guessing.run(ops::Path::decode, {{}});
  EXPECT_GT(std::ranges::count(guessing.operation().head->logits(0), -INFINITY), 1900);
}
#endif

/// A chip on which a policy works only if it ends in `working`.
class FirstStartTest : public ScratchTest {
 protected:
  Target target(const std::string& policy) {
    Target made = make_target("cpu", {}, 1);
    made.open = [this, open = made.open](const ops::Capacity& capacity) {
      ++opened;
      return open(capacity);
    };
    if (!policy.ends_with(working)) {
      made.plant = [](Operation& operation, ops::Audit&) { operation.apply = [](const ops::Step&) {}; };
    }
    return made;
  }

  /// Whether the check runs, beyond the one opening that names the chip.
  bool checks(const std::string& policy = {}, const CacheUse& cache = {}) {
    opened = 0;
    working_policy(start, policy, cache);
    return opened > 1;
  }

  std::string working;
  int opened = 0;
  std::vector<std::string> warnings;
  FirstStart start{"hip:0", folder_ / "new" / "selftest.json", "one",
                   [this](const std::string& warning) { warnings.push_back(warning); },
                   [this](const std::string& policy) { return target(policy); }};
};

TEST_F(FirstStartTest, RunsOnceForEachBuildAndPolicy) {
  EXPECT_TRUE(checks());
  EXPECT_TRUE(checks("matrix=on"));
  EXPECT_FALSE(checks());
  EXPECT_EQ(working_policy(start, "matrix=on"), "matrix=on");
  start.build = "two";
  EXPECT_TRUE(checks());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(FirstStartTest, ChecksOtherCachesOnlyForThoseWhoUseThem) {
  ASSERT_TRUE(checks());
  const int for_f16 = opened;
  EXPECT_TRUE(checks("", {.kv = ops::KvType::int8}));
  EXPECT_GT(opened, for_f16);
  EXPECT_FALSE(checks("", {.kv = ops::KvType::int8}));
  EXPECT_TRUE(checks("", {.in_ram = true}));
  EXPECT_FALSE(checks("", {.in_ram = true}));
}

TEST_F(FirstStartTest, RunsAgainAfterAnotherVersionOrDamage) {
  ASSERT_TRUE(checks());
  std::string newer = read_file(start.memory);
  newer.replace(newer.find("\"version\": 1"), 12, "\"version\": 2");
  for (const std::string& text : {newer, newer.substr(0, 20)}) {
    std::ofstream(start.memory) << text;
    EXPECT_TRUE(checks());
    EXPECT_FALSE(checks());
  }
}

TEST_F(FirstStartTest, TakesTheNearestTwinAndWarnsAtEachStart) {
  working = "matrix=off";
  EXPECT_EQ(working_policy(start, ""), "matrix=off");
  EXPECT_FALSE(checks());
  const auto warning = HasSubstr("runs with --policy matrix=off, which passed: norm_96 (shapes)");
  EXPECT_THAT(warnings, ElementsAre(warning, warning));

  working = "matrix=auto";
  EXPECT_EQ(working_policy(start, "matrix=on"), "matrix=on,matrix=auto");
  start.device = "cuda:0";
  working = "graph=off";
  EXPECT_EQ(working_policy(start, "graph=on"), "graph=on,tuned=off,overlap=off,graph=off");
}

TEST_F(FirstStartTest, RefusesWithoutATwinAndTriesAgainNextTime) {
  working = "never";
  EXPECT_THAT([&] { working_policy(start, ""); },
              ThrowsMessage<Error>(HasSubstr("no plainer kernels pass it: norm_96")));
  working = "";
  EXPECT_TRUE(checks());
}

TEST_F(FirstStartTest, GoesOnIfItCannotRemember) {
  std::ofstream(start.memory.parent_path()) << "a file where the folder should be";
  EXPECT_EQ(working_policy(start, ""), "");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot write")));
}

}  // namespace
}  // namespace terrace::contract
