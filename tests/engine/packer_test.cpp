#include "engine/packer.h"

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

namespace terrace {
namespace {

using Prompt = std::vector<int32_t>;

constexpr ops::Capacity kEncoderCapacity{
    .sequences = 8, .context = 900, .pages = 2, .rows = 900, .outputs = 8, .scratch_pages = 14};

/// Pages whose places hold a hash of the tokens up to them, as keys and values depend on those.
class HashedPages {
 public:
  /// Runs the step, whose runs are `inputs`, and checks what each would attend to.
  void run(Packer& packer, std::span<const Prompt> inputs) {
    const ops::Step& step = packer.step();
    ASSERT_EQ(step.runs.size(), inputs.size());
    std::erase_if(places_, [](const auto& entry) { return entry.first.first < kEncoderCapacity.scratch_pages; });
    Prompt rows;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ops::Run& run = step.runs[i];
      ASSERT_EQ(run.position + run.count, std::ssize(inputs[i]));
      const std::vector<uint64_t> hashes = hashes_of(inputs[i]);
      for (int at = run.position; at < std::ssize(hashes); ++at) {
        ASSERT_LT(place_of(run, at).first, kEncoderCapacity.scratch_pages);
        ASSERT_TRUE(places_.emplace(place_of(run, at), hashes[at]).second);
        rows.push_back(inputs[i][at]);
      }
      EXPECT_EQ(step.outputs[i], std::ssize(rows) - 1);
    }
    EXPECT_TRUE(std::ranges::equal(rows, packer.tokens()));
    copy(step.shares);
    copy(step.keeps);
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (int at = 0; const uint64_t hash : hashes_of(inputs[i])) {
        ASSERT_EQ(places_.at(place_of(step.runs[i], at++)), hash);
      }
    }
  }

 private:
  using Place = std::pair<int32_t, int>;

  static Place place_of(const ops::Run& run, int at) {
    return {run.pages[at / ops::kPageTokens], at % ops::kPageTokens};
  }

  static std::vector<uint64_t> hashes_of(const Prompt& input) {
    std::vector<uint64_t> hashes;
    for (uint64_t hash = 1; const int32_t token : input) hashes.push_back(hash = hash * 1000003 + token);
    return hashes;
  }

  /// A device makes the copies of a list all at once.
  void copy(std::span<const ops::PageCopy> copies) {
    std::set<Place> read, written;
    for (const auto& [from, to, first, count] : copies) {
      ASSERT_LT(to, kEncoderCapacity.scratch_pages + kEncoderCapacity.pages);
      for (int at = first; at < first + count; ++at) {
        places_[{to, at}] = places_.at({from, at});
        read.emplace(from, at);
        ASSERT_TRUE(written.emplace(to, at).second);
      }
    }
    for (const Place& place : read) ASSERT_FALSE(written.contains(place));
  }

  std::map<Place, uint64_t> places_;
};

/// Returns the rows of all steps.
int64_t pack_all(std::span<const Prompt> inputs, int chunk) {
  Packer packer(kEncoderCapacity, chunk);
  HashedPages pages;
  int64_t rows = 0;
  while (!inputs.empty()) {
    packer.begin();
    size_t count = 0;
    while (count < inputs.size() && packer.add(inputs[count])) ++count;
    if (count < inputs.size()) packer.keep_for(inputs[count]);
    EXPECT_TRUE(count == 1 || std::ssize(packer.tokens()) <= chunk);
    pages.run(packer, inputs.first(count));
    rows += std::ssize(packer.tokens());
    inputs = inputs.subspan(count);
  }
  return rows;
}

TEST(Packer, GivesEveryInputItsOwnTokensKeys) {
  std::mt19937 random(1);
  const auto below = [&](size_t limit) { return random() % limit; };
  for (int trial = 0; trial < 12; ++trial) {
    std::vector<Prompt> inputs{{1}};
    while (inputs.size() < 24) {
      Prompt input = inputs[inputs.size() - 1 - below(std::min<size_t>(inputs.size(), 3))];
      const size_t cuts[] = {below(input.size()), input.size(), 256, 512};
      input.resize(std::min(input.size(), cuts[below(4)]));
      for (size_t more = below(3) * below(150) + input.empty(); more > 0 && input.size() < 900; --more) {
        input.push_back(static_cast<int32_t>(below(1000)));
      }
      inputs.push_back(input);
    }
    pack_all(inputs, 1 + static_cast<int>(below(900)));
  }
}

TEST(Packer, ReadsASharedPrefixOnceHoweverManyStepsFollow) {
  constexpr int kPrefix = 300, kOwn = 50, kInputs = 20;
  std::vector<Prompt> inputs(kInputs, Prompt(kPrefix + kOwn));
  for (int first = 1; Prompt & input : inputs) std::iota(input.begin() + kPrefix, input.end(), first++);
  for (const int chunk : {1, 128, 900}) EXPECT_EQ(pack_all(inputs, chunk), kPrefix + kInputs * kOwn);
}

}  // namespace
}  // namespace terrace
