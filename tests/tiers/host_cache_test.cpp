// Sparse attention gives the same bytes with its pages in RAM. TERRACE_TEST_DEVICES may name a real card.

#include <gmock/gmock.h>

#include "backend/devices.h"
#include "backend/gpu/open.h"
#include "backend/gpu/sizing.h"
#include "base/numbers.h"
#include "contract/random_weights.h"
#include "memory/expert_cache.h"

namespace terrace::host_cache_test {
namespace {

using ops::KvType;
using ops::Path;

constexpr int kWidth = 32, kHeadSize = 32, kBlockTokens = 4, kSelected = 3, kPages = 12;

ops::Capacity capacity_of(KvType kv, int resident_tokens) {
  return {.sequences = 3,
          .context = 512,
          .pages = kPages,
          .rows = 256,
          .outputs = 8,
          .kv = kv,
          .resident_tokens = resident_tokens};
}

/// An attention of the trunk, one that caches a place ahead as a draft head's does, and a mixture.
struct Layers {
  Layers() {
    const auto matrix = [&](int rows = kWidth) { return random.matrix(TensorType::BF16, kWidth, rows); };
    for (const int lead : {0, 1}) {
      const ops::Vector ones(kHeadSize, 1);
      const ops::IndexerWeights indexer{1, kHeadSize, kBlockTokens, kSelected, matrix(), matrix(), ones, ones};
      attentions.push_back(
          {1, 1, kHeadSize, false, matrix(), matrix(), matrix(), matrix(), {}, {}, {}, indexer, 0, lead});
    }
    const auto expert = [&] { return ops::FeedForwardWeights{matrix(), matrix(), matrix()}; };
    mixture = {2, matrix(kExperts), {}, matrix(1), expert()};
    for (int e = 0; e < kExperts; ++e) mixture.experts.push_back(expert());
  }

  /// Enough to fill all the memory that they may borrow.
  static constexpr int kExperts = 400;
  contract::RandomWeights random{9};
  std::vector<ops::AttentionWeights> attentions;
  ops::MixtureWeights mixture;
};

const Layers& layers() {
  static const Layers made;
  return made;
}

struct Sequence {
  int slot;
  std::vector<int32_t> pages;
  int position = 0, accepted = 0;
};

/// The layers on a device, and the bits of all that they have put out.
class Session {
 public:
  explicit Session(std::unique_ptr<ops::Device> opened) : device(std::move(opened)) {
    for (const ops::AttentionWeights& weights : layers().attentions) blocks_.push_back(device->make(weights));
    blocks_.push_back(device->make(layers().mixture));
    for (size_t i = 0; i <= blocks_.size(); ++i) rows_.push_back(device->make_rows(kWidth));
    device->finish_loading();
  }

  /// `count` tokens of each sequence. In a decode step all but the first are guesses, and some of those stand.
  void step(Path path, const std::vector<Sequence*>& sequences, int count) {
    const int rows = count * static_cast<int>(sequences.size()), drafts = path == Path::decode ? count - 1 : 0;
    ops::Step step{path, {}, {}, {TensorType::F32, 0, rows, nullptr}, {}};
    for (Sequence* sequence : sequences) {
      step.runs.push_back({sequence->slot, sequence->position, count, sequence->pages, drafts, sequence->accepted});
      sequence->accepted = static_cast<int>(luck_() % (drafts + 1));
      sequence->position += count - drafts + sequence->accepted;
    }
    device->write(path, inputs_.vector(rows * kWidth, -2, 2), rows_.back());
    device->run(step, [&] {
      for (size_t i = 0; i < blocks_.size(); ++i) blocks_[i]->apply(step, rows_.back(), rows_[i]);
    });
    std::vector<uint32_t>& bits = outputs.emplace_back();
    std::vector<float> values(rows * kWidth);
    for (size_t i = 0; i < blocks_.size(); ++i) {
      device->read(rows_[i], values);
      for (const float value : values) bits.push_back(bits_of(value));
    }
  }

  /// As the prefix cache does: whole pages are shared, and the last is saved and loaded.
  void resume(const Sequence& from, Sequence& to) const {
    std::vector<std::byte> state(device->state_bytes()), page(device->page_bytes());
    device->save_state(from.slot, state);
    device->load_state(to.slot, state);
    const int whole = from.position / ops::kPageTokens;
    std::copy_n(from.pages.begin(), whole, to.pages.begin());
    device->save_page(from.pages[whole], page);
    device->load_page(to.pages[whole], page);
    to.position = from.position;
    to.accepted = 0;
  }

  /// Every page is read in decode steps, and then written again by a guess, by a prompt or from a checkpoint.
  void converse() {
    Sequence first{0, {1, 0}}, second{1, {2, 9}}, third{2, {3, 5}};
    step(Path::prompt, {&second, &third}, 17);
    for (const int window : {1, 4, 3}) step(Path::decode, {&second, &third}, window);
    for (const int count : {240, 7}) step(Path::prompt, {&first}, count);
    second.position = second.accepted = 0;
    step(Path::prompt, {&first, &second}, 14);
    resume(first, third);
    for (const int window : {4, 2, 8, 3}) step(Path::decode, {&first, &second, &third}, window);

    second.position = second.accepted = 0;
    step(Path::prompt, {&second}, 19);
    first.pages = {0, 1};
    resume(second, first);
    for (const int window : {1, 5, 1, 1}) step(Path::decode, {&first}, window);
  }

  std::unique_ptr<ops::Device> device;
  std::vector<std::vector<uint32_t>> outputs;  ///< by step

 private:
  std::vector<std::unique_ptr<ops::Block>> blocks_;
  std::vector<ops::Rows> rows_;  ///< each block's output, and then the input of all
  contract::RandomWeights inputs_{1};
  std::mt19937 luck_{1};
};

ops::MemoryNeeds needs_of(const ops::Capacity& capacity) {
  return Session(gpu::open_counting(capacity)).device->memory_needs();
}

Session open(const ops::Capacity& capacity, const char* policy = "", const ops::Tiers& tiers = {}) {
  return Session(gpu::open(contract::device_names().back(), capacity, gpu::parse_policy(policy), tiers));
}

class PagesInRam : public testing::TestWithParam<KvType> {
 protected:
  /// Returns the traffic of a conversation that must be that of a device with all its pages.
  static ops::KvTraffic compare(Session& paged, const Session& resident) {
    paged.converse();
    for (size_t i = 0; i < resident.outputs.size(); ++i) {
      EXPECT_TRUE(paged.outputs.at(i) == resident.outputs[i]) << "step " << i;
    }
    return paged.device->kv_traffic();
  }
};

TEST_P(PagesInRam, ChangeNoByte) {
  Session resident = open(capacity_of(GetParam(), 0));
  resident.converse();
  EXPECT_EQ(resident.device->kv_traffic().wanted, 0);

  constexpr int kFewSlots = 8;
  Session tight = open(capacity_of(GetParam(), kFewSlots * kBlockTokens));
  const ops::KvTraffic evicting = compare(tight, resident);
  EXPECT_GT(evicting.found, 0);
  EXPECT_GT(evicting.fetched, 4 * kFewSlots * std::ssize(layers().attentions));

  // Here no block is evicted, so a stale one would be read. Experts borrow the slots and the stage.
  const ops::Capacity ample = capacity_of(GetParam(), (kPages - 1) * ops::kPageTokens);
  Session lending = open(ample, "lend=on,pin=copy",
                         {.cache_bytes = needs_of(ample).least_cache_bytes,
                          .link_share = 0.5,
                          .policy = std::make_shared<ExpertCache>(layers().mixture.used),
                          .host = cpu::open_host_experts(1)});
  const ops::KvTraffic keeping = compare(lending, resident);
  EXPECT_EQ(keeping.wanted, evicting.wanted);
  EXPECT_GT(keeping.found, evicting.found);
  EXPECT_GT(lending.device->tier_statistics().value().rescued_bytes, 0);
}

TEST_P(PagesInRam, AreCountedAsTheyAreAllocated) {
  const int64_t line_bytes = GetParam() == KvType::int8 ? kHeadSize + 16 : 2 * kHeadSize;
  const ops::Capacity capacity = capacity_of(GetParam(), 64);
  const ops::MemoryNeeds counted = needs_of(capacity), allocated = open(capacity).device->memory_needs();
  EXPECT_EQ(counted.host_bytes, std::ssize(layers().attentions) * kPages * ops::kPageTokens * 2 * line_bytes);
  EXPECT_EQ(counted.host_bytes, allocated.host_bytes);
  EXPECT_EQ(counted.fixed_bytes, allocated.fixed_bytes);
  EXPECT_EQ(needs_of(capacity_of(GetParam(), kPages * ops::kPageTokens)).host_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Caches, PagesInRam, testing::Values(KvType::f16, KvType::int8));

}  // namespace
}  // namespace terrace::host_cache_test
