// A model on several devices, which are the reference here, against the same on one.

#include <numeric>

#include "backend/reference/open.h"
#include "model/model.h"
#include "tiny_model.h"

namespace terrace::model {
namespace {

TEST(Pieces, KeepEveryRowInOrderAndEveryOutputForTheLast) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Input> inputs;
    std::vector<int32_t> outputs;
    std::vector<std::pair<int, int>> wanted;
    for (int slot = 0, runs = 1 + round % 4; slot < runs; ++slot) {
      const ops::Run run{slot, static_cast<int>(random() % 9), static_cast<int>(1 + random() % 40), {}};
      for (int row = 0; row < run.count; ++row) {
        if (random() % (row + 1 == run.count ? 2 : 60) != 0) continue;
        outputs.push_back(rows_of(inputs) + row);
        wanted.emplace_back(slot, run.position + row);
      }
      inputs.push_back({run, {}});
    }
    const int most_rows = 1 + round % 23;
    std::vector<Piece> pieces;
    cut_into_pieces(inputs, outputs, most_rows, pieces);

    std::vector<std::pair<int, int>> last_rows, found;
    std::vector<Input> left = inputs;
    for (const Piece& piece : pieces) {
      last_rows.clear();
      for (const auto& [run, sequence] : piece.inputs) {
        ASSERT_GT(run.count, 0);
        ASSERT_EQ(run.position, left[run.slot].run.position);
        left[run.slot].run.position += run.count;
        left[run.slot].run.count -= run.count;
        for (int row = 0; row < run.count; ++row) last_rows.emplace_back(run.slot, run.position + row);
      }
      if (&piece == &pieces.back()) continue;
      ASSERT_LE(rows_of(piece.inputs), most_rows);
      ASSERT_TRUE(piece.outputs.empty());
    }
    ASSERT_EQ(rows_of(left), 0);
    ASSERT_EQ(pieces.back().inputs.size(), inputs.size());
    for (const int32_t row : pieces.back().outputs) found.push_back(last_rows.at(row));
    ASSERT_EQ(found, wanted);
  }
}

TEST(Pieces, AreAlikeAndKeepSeveralDevicesBusy) {
  EXPECT_EQ(piece_rows(4000, 1, 1024, 4096), 4096);
  EXPECT_EQ(piece_rows(1100, 2, 1024, 4096), 1152);
  EXPECT_EQ(piece_rows(4096, 2, 1024, 4096), 1024);
  EXPECT_EQ(piece_rows(16384, 2, 1024, 4096), 2048);
  EXPECT_EQ(piece_rows(100, 2, 4, 9), 9);
}

/// The logits and the draft head's after two prompts, and after a decode step with a wrong guess and one more.
std::vector<float> converse(const Checkpoint& checkpoint, int devices, int rows) {
  const ops::Capacity capacity{.sequences = 2, .context = 256, .pages = 2, .rows = rows, .outputs = 8};
  std::vector<std::unique_ptr<ops::Device>> owned;
  Placement placement{.parts = {}, .least_piece_rows = 4};
  for (int i = 0; i < devices; ++i) {
    placement.parts.push_back({owned.emplace_back(reference::open(capacity, 1)).get(), 2 / devices});
  }
  Model model(checkpoint, placement, capacity);

  const std::array tokens{random_tokens(80, 1), random_tokens(80, 2)};
  const std::array<int32_t, 2> pages{0, 1};
  std::vector<float> seen;
  const auto step = [&](ops::Path path, std::array<ops::Run, 2> runs) {
    std::vector<Input> inputs;
    std::vector<int32_t> outputs;
    std::vector<DraftInput> drafts;
    std::array<int32_t, 2> guesses{};
    for (ops::Run& run : runs) {
      run.pages = std::span(pages).subspan(run.slot, 1);
      inputs.push_back({run, tokens[run.slot]});
      outputs.push_back(rows_of(inputs) - 1);
      drafts.push_back({inputs.back(), run.count - run.drafts, std::span(guesses).subspan(run.slot, 1)});
    }
    const auto look = [&](ops::Head& head) {
      for (const int output : {0, 1}) std::ranges::copy(head.logits(output), std::back_inserter(seen));
    };
    model.forward(path, inputs, outputs);
    look(model.head());
    model.draft(drafts);
    look(model.draft_logits());
  };
  step(ops::Path::prompt, {{{0, 0, 37, {}}, {1, 0, 22, {}}}});
  step(ops::Path::prompt, {{{1, 22, 30, {}}, {0, 37, 1, {}}}});
  step(ops::Path::decode, {{{0, 38, 2, {}, 1}, {1, 52, 1, {}}}});
  step(ops::Path::decode, {{{0, 39, 1, {}}, {1, 53, 1, {}}}});
  return seen;
}

using Split = ScratchTest;

TEST_F(Split, GivesTheSameLogitsAndDraftsInPiecesOfAnySize) {
  const Checkpoint checkpoint(write("model.gguf", tiny_model(true)), {.where = DraftHeadChoice::Where::search});
  const std::vector<float> expected = converse(checkpoint, 1, 64);
  for (const int rows : {8, 13, 64}) EXPECT_EQ(converse(checkpoint, 2, rows), expected) << rows;
}

}  // namespace
}  // namespace terrace::model
