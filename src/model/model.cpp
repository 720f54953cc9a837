#include "model/model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace terrace::model {

Model::Model(const Checkpoint& checkpoint, const Placement& placement, const ops::Capacity& capacity)
    : checkpoint_(checkpoint),
      vocabulary_(checkpoint.weights().embeddings.rows),
      capacity_(capacity),
      least_piece_rows_(placement.least_piece_rows),
      drivers_(static_cast<int>(placement.parts.size())),
      open_guesses_(capacity.sequences) {
  checkpoint.guard([&] { load(placement); });
}

void Model::load(const Placement& placement) {
  const double all = checkpoint_.config().layers + (checkpoint_.weights().draft ? 2 : 1);
  int first = 0, made = 0;
  for (const auto& [device, layers] : placement.parts) {
    stages_.emplace_back(checkpoint_, *device, capacity_, first, first + layers, [&] {
      if (placement.releases_pages) checkpoint_.release_pages(placement.drops_cache);
      placement.made(++made / all);
    });
    first += layers;
  }
  // Only now, since a device may pin pages that it needs to keep.
  for (Stage& stage : stages_) stage.finish_loading();
  if (placement.drops_cache) checkpoint_.release_pages(true);
}

void Model::forward(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs) {
  check(path, inputs, outputs);
  const int rows = rows_of(inputs), stages = static_cast<int>(stages_.size());
  cut_into_pieces(inputs, outputs,
                  path == ops::Path::prompt ? piece_rows(rows, stages, least_piece_rows_, capacity_.rows) : rows,
                  pieces_);
  if (const int last = rows_of(pieces_.back().inputs); last > capacity_.rows) {
    fail("a step has {} rows from its runs' first outputs on, not up to {}", last, capacity_.rows);
  }
  for (const Input& input : inputs) open_guesses_[input.run.slot] = input.run.drafts;
  checkpoint_.guard([&] {
    for (int wave = 0; wave < std::ssize(pieces_) + stages - 1; ++wave) run_wave(path, wave);
  });
  drafted_ = false;
}

/// Stage s runs piece `wave` - s.
void Model::run_wave(ops::Path path, int wave) {
  const int pieces = static_cast<int>(pieces_.size());
  const int first = std::max(wave - pieces + 1, 0), end = std::min(wave + 1, static_cast<int>(stages_.size()));
  for (int s = std::max(first, 1); s < end; ++s) stages_[s].receive(path, stages_[s - 1]);
  drivers_.for_each(end - first, [&](int64_t index, int /*thread*/) {
    Stage& stage = stages_[first + index];
    const int64_t piece = wave - first - index;
    stage.run(path, pieces_[piece]);
    if (stage.draft_head() != nullptr && piece + 1 < pieces) draft_early(pieces_[piece]);
  });
}

/// The next piece overwrites the residual that the draft head reads.
void Model::draft_early(const Piece& piece) {
  draft_inputs_.clear();
  for (const Input& input : piece.inputs) draft_inputs_.push_back({input, input.run.count, {}});
  stages_.back().draft_head()->follow(stages_.back().step(), draft_inputs_);
}

void Model::draft(std::span<const DraftInput> inputs) {
  if (!has_draft_head()) fail("the model has no draft head");
  if (std::exchange(drafted_, true)) fail("the draft head runs once after each step");
  const ops::Step& last = stages_.back().step();
  draft_inputs_.assign(inputs.begin(), inputs.end());
  for (DraftInput& draft : draft_inputs_) {
    ops::Run& run = draft.input.run;
    const auto rest = std::ranges::find(last.runs, run.slot, &ops::Run::slot);
    const int early = pieces_.size() > 1 && rest != last.runs.end() ? rest->position - run.position : 0;
    run.position += early;
    run.count -= early;
    draft.kept -= early;
  }
  const auto expect = [this](std::span<const int32_t> sequence, std::span<const int32_t> guesses) {
    for (Stage& stage : stages_) stage.expect(sequence, guesses);
  };
  checkpoint_.guard([&] { stages_.back().draft_head()->follow(last, draft_inputs_, expect); });
}

void Model::check(ops::Path path, std::span<const Input> inputs, std::span<const int32_t> outputs) const {
  const int most_rows = path == ops::Path::prompt && stages_.size() > 1 ? INT32_MAX : capacity_.rows;
  const int longest_run = path == ops::Path::decode ? ops::kMaxWindow : most_rows;
  int64_t rows = 0;
  for (const Input& input : inputs) {
    const ops::Run& run = input.run;
    const int64_t end = int64_t{run.position} + run.count;
    if (run.count < 1 || run.count > longest_run) fail("a run has {} tokens, not 1 to {}", run.count, longest_run);
    if (run.position < 0 || end > std::ssize(input.sequence)) fail("a run lies outside its sequence");
    if (end > capacity_.context) fail("{} tokens do not fit in the context of {}", end, capacity_.context);
    if (run.slot < 0 || run.slot >= capacity_.sequences) fail("there is no slot {}", run.slot);
    if (std::ranges::count(inputs, run.slot, [](const Input& other) { return other.run.slot; }) > 1) {
      fail("two runs of a step share slot {}", run.slot);
    }

    const int most_drafts = path == ops::Path::decode ? run.count - 1 : 0;
    if (run.drafts < 0 || run.drafts > most_drafts) fail("a run has {} guesses, not 0 to {}", run.drafts, most_drafts);
    const int open = path == ops::Path::decode && run.position > 0 ? open_guesses_[run.slot] : 0;
    if (run.accepted < 0 || run.accepted > open) fail("a run accepts {} guesses, not 0 to {}", run.accepted, open);

    check_pages(run, end, capacity_);
    check_tokens(input.sequence.subspan(run.position, run.count), vocabulary_);
    rows += run.count;
  }

  if (rows < 1 || rows > most_rows) fail("a step has {} rows, not 1 to {}", rows, most_rows);
  if (std::ssize(outputs) > capacity_.outputs) {
    fail("a step has {} outputs, but there is room for {}", outputs.size(), capacity_.outputs);
  }
  for (int32_t previous = -1; const int32_t row : outputs) {
    if (row <= previous || row >= rows) fail("a step's outputs must be rows of it, in ascending order");
    previous = row;
  }
}

}  // namespace terrace::model
