// How the draft head is driven. tests/oracle/test_draft_head.py checks its logits.

#include <algorithm>

#include "backend/reference/open.h"
#include "model/model.h"
#include "tiny_model.h"

namespace terrace::model {
namespace {

using ops::Path;

constexpr ops::Capacity kRoomForDrafts{.sequences = 3, .context = 300, .pages = 4, .rows = 300, .outputs = 8};

struct Guesses {
  explicit Guesses(int count) : tokens(count), chances(count) {}

  DraftInput after(const Input& input, int kept, float least_chance = 0) {
    return {input, kept, tokens, least_chance, chances};
  }
  bool operator==(const Guesses&) const = default;

  Ids tokens;
  std::vector<float> chances;
};

class DraftHeadTest : public ScratchTest {
 protected:
  void step(Path path, const std::vector<DraftInput>& drafts) {
    std::vector<Input> inputs;
    for (const DraftInput& draft : drafts) inputs.push_back(draft.input);
    model_.forward(path, inputs, {});
    model_.draft(drafts);
  }

  /// What follows the first `count` tokens and the one after them, when they are one prompt.
  Guesses afresh(const Ids& tokens, int count, int wanted, float least_chance = 0) {
    Guesses guesses(wanted);
    step(Path::prompt, {guesses.after({{2, 0, count, spare_pages_}, tokens}, count, least_chance)});
    return guesses;
  }

  const Ids first_page_{0}, second_page_{1}, spare_pages_{2, 3};
  Checkpoint checkpoint_{write("tiny.gguf", tiny_model(true)), {.where = DraftHeadChoice::Where::search}};
  std::unique_ptr<ops::Device> device_ = reference::open(kRoomForDrafts, 1);
  Model model_{checkpoint_, *device_, kRoomForDrafts};
};

TEST_F(DraftHeadTest, GuessesDependOnlyOnTheTokensThatStood) {
  const Ids tokens[] = {random_tokens(200, 1), random_tokens(200, 2)};
  std::mt19937 random(3);
  const auto up_to = [&](int most) { return static_cast<int>(random() % (most + 1)); };
  ops::Run runs[] = {{0, 0, 1, first_page_}, {1, 0, 8, second_page_}};
  for (int turn = 0; turn < 20; ++turn) {
    Guesses guesses[] = {Guesses(up_to(3)), Guesses(up_to(ops::kMaxDrafts))};
    std::vector<DraftInput> drafts;
    for (const ops::Run& run : runs) {
      drafts.push_back(guesses[run.slot].after({run, tokens[run.slot]}, run.count - up_to(run.drafts)));
    }
    step(Path::decode, drafts);
    for (ops::Run& run : runs) {
      const int kept = drafts[run.slot].kept, count = 1 + up_to(ops::kMaxDrafts);
      run = {run.slot, run.position + kept, count, run.pages, up_to(count - 1), kept - (run.count - run.drafts)};
      const Guesses& made = guesses[run.slot];
      EXPECT_EQ(made, afresh(tokens[run.slot], run.position, static_cast<int>(made.tokens.size()))) << turn;
    }
  }
}

TEST_F(DraftHeadTest, StopsAfterTheGuessThatTakesTheChanceBelowTheLeast) {
  const Ids tokens = random_tokens(30, 4);
  Guesses expected = afresh(tokens, 20, 5);
  const float least_chance = expected.chances[0] * (1 + expected.chances[1]) / 2;
  std::fill(expected.tokens.begin() + 2, expected.tokens.end(), kNoGuess);
  std::fill(expected.chances.begin() + 2, expected.chances.end(), 0.0F);

  Guesses stopped(5), unstopped(4);
  step(Path::prompt, {stopped.after({{0, 0, 20, first_page_}, tokens}, 20, least_chance),
                      unstopped.after({{1, 0, 9, second_page_}, tokens}, 9)});
  EXPECT_EQ(stopped, expected);
  EXPECT_EQ(unstopped, afresh(tokens, 9, 4));
}

TEST_F(DraftHeadTest, APageDependsOnNoLaterToken) {
  const auto first_page = [&](int32_t next) {
    Ids tokens = random_tokens(ops::kPageTokens, 5);
    tokens.push_back(next);
    afresh(tokens, ops::kPageTokens, 2);
    std::vector<std::byte> page(device_->page_bytes());
    device_->save_page(spare_pages_[0], page);
    return page;
  };
  EXPECT_TRUE(first_page(1) == first_page(2));
}

TEST_F(DraftHeadTest, RefusesWhatTheLastStepDoesNotAllow) {
  const Ids tokens = random_tokens(300, 6);
  const Input input{{0, 0, 4, first_page_}, tokens};
  Guesses guesses(3);
  EXPECT_FAILS(step(Path::prompt, {guesses.after(input, 5)}), "5 rows cannot stand of a run of 4");
  EXPECT_FAILS(step(Path::prompt, {Guesses(8).after(input, 4)}), "8 guesses are wanted");
  EXPECT_FAILS(step(Path::prompt, {guesses.after({input.run, std::span(tokens).first(4)}, 4)}), "the token after");
  EXPECT_FAILS(step(Path::prompt, {guesses.after({{0, 0, 254, first_page_}, tokens}, 254)}), "need 2 pages");
  EXPECT_FAILS(afresh(tokens, 298, 3), "301 tokens do not fit");
  step(Path::prompt, {guesses.after(input, 4)});
  EXPECT_FAILS(model_.draft({}), "once after each step");
  model_.forward(Path::prompt, {&input, 1}, {});
  EXPECT_FAILS(model_.draft(std::vector{guesses.after({{1, 0, 4, first_page_}, tokens}, 4)}), "had no run");
}

}  // namespace
}  // namespace terrace::model
