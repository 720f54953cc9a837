#include "model/model.h"

#include <algorithm>
#include <numeric>

#include "backend/reference/open.h"
#include "tiny_model.h"

namespace terrace::model {
namespace {

using Logits = std::vector<std::vector<float>>;

constexpr ops::Capacity kCapacity{.sequences = 2, .context = 300, .pages = 4, .rows = 300, .outputs = 300};

class ModelTest : public ScratchTest {
 protected:
  /// The logits of every row.
  Logits forward(const std::vector<Input>& inputs, ops::Path path = ops::Path::prompt) {
    Ids rows;
    for (const Input& input : inputs) rows.resize(rows.size() + input.run.count);
    std::iota(rows.begin(), rows.end(), 0);
    model_.forward(path, inputs, rows);
    Logits logits;
    for (const int32_t row : rows) {
      const std::span<const float> found = model_.head().logits(row);
      logits.emplace_back(found.begin(), found.end());
    }
    return logits;
  }

  Input whole(const Ids& tokens) const { return {{0, 0, static_cast<int>(tokens.size()), pages_}, tokens}; }

  const Ids pages_{0, 1};
  Checkpoint checkpoint_{write("tiny.gguf", tiny_model())};
  std::unique_ptr<ops::Device> device_ = reference::open(kCapacity, 1);
  Model model_{checkpoint_, *device_, kCapacity};
};

TEST_F(ModelTest, SequencesThatShareStepsAndInheritSlotsKeepTheirLogits) {
  const Ids first = random_tokens(270, 1), second = random_tokens(90, 2);
  const Logits first_alone = forward({whole(first)}), second_alone = forward({whole(second)});

  const Ids first_pages{3, 0}, second_pages{1};
  Logits first_shared, second_shared;
  for (int step = 0; step < 45; ++step) {
    const Logits both =
        forward({{{1, 6 * step, 6, first_pages}, first}, {{0, 2 * step, 2, second_pages}, second}}, ops::Path::decode);
    first_shared.insert(first_shared.end(), both.begin(), both.begin() + 6);
    second_shared.insert(second_shared.end(), both.begin() + 6, both.end());
  }
  EXPECT_EQ(first_shared, first_alone);
  EXPECT_EQ(second_shared, second_alone);
}

TEST_F(ModelTest, GuessesLeaveNoTraceForAnyWindowAndLuck) {
  const Ids tokens = random_tokens(290, 5);
  const Logits expected = forward({whole(tokens)});
  // Selection starts at token 11, and the page ends at 256.
  for (const int start : {7, 252}) {
    forward({{{0, 0, start, pages_}, tokens}});
    std::vector<std::byte> state(device_->state_bytes());
    device_->save_state(0, state);
    for (int drafts = 1; drafts <= ops::kMaxDrafts; ++drafts) {
      for (int right = 0; right <= drafts; ++right) {
        device_->load_state(1, state);
        const int end = start + 1 + right;
        Ids guessed = tokens;
        for (int32_t& token : std::span(guessed).subspan(end)) token = (token + 1) % kTinyVocabulary;
        forward({{{1, start, 1 + drafts, pages_, drafts}, guessed}}, ops::Path::decode);
        EXPECT_EQ(forward({{{1, end, 8, pages_, 0, right}, tokens}}, ops::Path::decode),
                  Logits(&expected[end], &expected[end + 8]))
            << right << " of " << drafts << " right after " << start;
      }
    }
  }
}

TEST_F(ModelTest, RefusesGuessesAndCheckpointsThatMakeNoSense) {
  const Ids tokens = random_tokens(20, 6);
  EXPECT_FAILS(forward({{{0, 0, 3, pages_, 1}, tokens}}), "1 guesses, not 0 to 0");
  EXPECT_FAILS(forward({{{0, 0, 3, pages_, 3}, tokens}}, ops::Path::decode), "3 guesses, not 0 to 2");
  forward({{{0, 0, 3, pages_, 2}, tokens}}, ops::Path::decode);
  EXPECT_FAILS(forward({{{0, 4, 1, pages_, 0, 3}, tokens}}, ops::Path::decode), "accepts 3 guesses, not 0 to 2");
  EXPECT_FAILS(model_.draft({}), "no draft head");

  std::vector<std::byte> page(device_->page_bytes());
  EXPECT_FAILS(device_->save_page(4, page), "no slot or page 4");
  EXPECT_FAILS(device_->load_state(0, page), "a saved slot or page has");
}

TEST_F(ModelTest, OutputsAreNumberedFromZero) {
  const Ids tokens = random_tokens(9, 3);
  const Logits all = forward({whole(tokens)});
  model_.forward(ops::Path::prompt, std::vector{whole(tokens)}, Ids{2, 7});
  EXPECT_THAT(all[7], testing::ElementsAreArray(model_.head().logits(1).data(), kTinyVocabulary));
  EXPECT_EQ(model_.head().best(0), std::ranges::max_element(all[2]) - all[2].begin());
}

TEST_F(ModelTest, RefusesAStepThatTheDeviceHasNoRoomFor) {
  const Ids tokens = random_tokens(301, 4), one_page{0}, absent_page{4};
  EXPECT_FAILS(forward({whole({1, kTinyVocabulary})}), "token id 16 is out of range");
  EXPECT_FAILS(forward({whole({-1})}), "token id -1 is out of range");
  EXPECT_FAILS(forward({}), "a step has 0 rows");
  EXPECT_FAILS(forward({{{0, 299, 2, pages_}, tokens}}), "301 tokens do not fit in the context of 300");
  EXPECT_FAILS(forward({{{0, 300, 2, pages_}, tokens}}), "outside its sequence");
  EXPECT_FAILS(forward({{{0, 0, 9, pages_}, tokens}}, ops::Path::decode), "9 tokens, not 1 to 8");
  EXPECT_FAILS(forward({{{2, 0, 1, pages_}, tokens}}), "no slot 2");
  EXPECT_FAILS(forward({{{1, 0, 1, pages_}, tokens}, {{1, 0, 1, pages_}, tokens}}), "share slot 1");
  EXPECT_FAILS(forward({{{0, 0, 200, pages_}, tokens}, {{1, 0, 200, pages_}, tokens}}), "a step has 400 rows");
  EXPECT_FAILS(forward({{{0, 0, 257, one_page}, tokens}}), "need 2 pages");
  EXPECT_FAILS(forward({{{0, 0, 1, absent_page}, tokens}}), "no page 4");
  EXPECT_FAILS(model_.forward(ops::Path::prompt, std::vector{whole({1, 2})}, Ids{1, 0}), "ascending");
}

TEST_F(ModelTest, TrafficCountsOnlyWhatATokenReads) {
  int64_t file_bytes = 0;
  for (const Tensor& tensor : checkpoint_.gguf()->tensors()) file_bytes += std::ssize(tensor.bytes);
  const int64_t idle_experts = 2 * 2 * 3 * 64, idle_ngram_rows = 16 * 16, embedding_row = 16;
  const int64_t recurrent = 4 * (16 + 3 * 12 + 3 * 8);

  const Traffic near = decode_traffic(checkpoint_.weights(), 7), far = decode_traffic(checkpoint_.weights(), 1001);
  EXPECT_EQ(near.weights, file_bytes - idle_experts - idle_ngram_rows + embedding_row);
  EXPECT_EQ(near.state, recurrent + 7 * 16);
  EXPECT_EQ(far.state, recurrent + (8 + 1) * 16 + 250 * 8);
  EXPECT_EQ(decode_traffic(checkpoint_.weights(), 7, ops::KvType::int8).state, recurrent + 7 * 2 * (32 + 16));
}

}  // namespace
}  // namespace terrace::model
