#include "model/draft_head.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"

namespace terrace::model {
namespace {

constexpr int32_t kNone = ops::HiddenSource::kNone;

int end_of(const DraftInput& draft) { return draft.input.run.position + draft.kept; }
int wanted(const DraftInput& draft) { return static_cast<int>(draft.guesses.size()); }

void show(const DraftHead::Onlooker& onlooker, const DraftInput& draft, int guesses) {
  if (onlooker) onlooker(draft.input.sequence.first(end_of(draft) + 1), draft.guesses.first(guesses));
}

/// Fails if the step had no such run.
int first_row_of(const ops::Run& run, const ops::Step& step) {
  int row = 0;
  for (const ops::Run& other : step.runs) {
    if (other.slot == run.slot && other.position == run.position && other.count == run.count) return row;
    row += other.count;
  }
  fail("the last step had no run of {} tokens at position {} in slot {}", run.count, run.position, run.slot);
}

}  // namespace

DraftHead::DraftHead(const DraftWeights& weights, ops::Device& device, const ops::Capacity& capacity,
                     const ops::Residual& residual, const ops::Rows& x, ops::Head& head)
    : weights_(weights),
      device_(device),
      capacity_(capacity),
      residual_(residual),
      x_(x),
      join_(device.make(weights.join)),
      layer_(device, weights.layer),
      head_read_(make_any(device, weights.head_read)),
      own_head_(weights.head ? device.make_head(*weights.head) : nullptr),
      head_(own_head_ ? *own_head_ : head),
      guessed_from_(capacity.sequences, kNone),
      embeddings_(capacity.rows * weights.embeddings.row_bytes()) {
  if (weights.shortlist) head_.allow_shortlists();
  step_.draft = narrowed_.draft = true;
  step_.embeddings = {weights.embeddings.type, weights.embeddings.columns, 0, embeddings_.data()};
}

void DraftHead::apply() {
  join_->apply(step_, weights_.takes_streams ? residual_.streams : x_, residual_);
  layer_.mixer_read->apply(step_, residual_, x_);
  if (step_.outputs.empty()) return layer_.mixer->absorb(step_, x_, residual_.update);
  layer_.mixer->apply(step_, x_, residual_.update);
  if (narrowed_.rows() < step_.rows()) device_.narrow(step_, residual_);
  layer_.feed_forward_read->apply(narrowed_, residual_, x_);
  layer_.feed_forward->apply(narrowed_, x_, residual_.update);
  head_read_->apply(narrowed_, residual_, x_);
  head_.apply(narrowed_, x_);
}

void DraftHead::follow(const ops::Step& trunk, std::span<const DraftInput> inputs, const Onlooker& onlooker) {
  // One decode step can both take the rows that stood and guess, if they fit in it.
  bool at_once = trunk.path == ops::Path::decode;
  int rows = 0;
  chains_.clear();
  for (const DraftInput& draft : inputs) {
    first_row_of(draft.input.run, trunk);
    check(draft);
    if (std::ranges::count(inputs, draft.input.run.slot, [](const auto& other) { return other.input.run.slot; }) > 1) {
      fail("two runs of a step share slot {}", draft.input.run.slot);
    }
    const int count = wanted(draft) > 0 ? end_of(draft) - first_missing(draft.input.run) : draft.kept;
    rows += count;
    at_once = at_once && count <= ops::kMaxWindow && rows <= capacity_.rows;
    if (wanted(draft) > 0) chains_.push_back({&draft});
  }
  if (std::ssize(chains_) > capacity_.outputs) {
    fail("{} runs want guesses, but there is room for {}", chains_.size(), capacity_.outputs);
  }

  begin(trunk.path);
  for (const DraftInput& draft : inputs) {
    const ops::Run& run = draft.input.run;
    if (at_once && wanted(draft) > 0) {
      add_true_rows(draft, first_row_of(run, trunk), first_missing(run), end_of(draft));
      step_.outputs.push_back(step_.rows() - 1);
    } else {
      // A run needs a row to keep its h, so a lone first token does not stay behind.
      add_true_rows(draft, first_row_of(run, trunk), std::max(run.position - 1, 0), std::max(end_of(draft) - 1, 1));
    }
    std::ranges::fill(draft.guesses, kNoGuess);
    std::ranges::fill(draft.chances, 0.0F);
    guessed_from_[run.slot] = wanted(draft) > 0 ? end_of(draft) : kNone;
  }
  for (const Chain& chain : chains_) show(onlooker, *chain.draft, 0);
  if (!inputs.empty()) run();
  guess(at_once, onlooker);
}

void DraftHead::guess(bool first_is_made, const Onlooker& onlooker) {
  for (int depth = 0; !chains_.empty(); ++depth) {
    if (depth > 0 || !first_is_made) {
      begin(ops::Path::decode);
      for (const Chain& chain : chains_) add_guessing_row(*chain.draft, depth, chain.output);
      run();
    }
    for (int32_t output = 0; Chain & chain : chains_) {
      const DraftInput& draft = *chain.draft;
      chain.output = output++;
      // With NaN among the logits any token will do, since the trunk judges it.
      draft.guesses[depth] = std::max(head_.best(chain.output), 0);
      show(onlooker, draft, depth + 1);
      if (draft.least_chance <= 0 && draft.chances.empty()) continue;
      const float chance = head_.chance(chain.output);
      chain.chance *= chance;
      if (!draft.chances.empty()) draft.chances[depth] = chance;
    }
    std::erase_if(chains_, [&](const Chain& chain) {
      return depth + 1 == wanted(*chain.draft) || chain.chance < chain.draft->least_chance;
    });
  }
}

int DraftHead::first_missing(const ops::Run& run) const {
  return guessed_from_[run.slot] == run.position ? run.position : std::max(run.position - 1, 0);
}

void DraftHead::begin(ops::Path path) {
  step_.path = path;
  step_.runs.clear();
  step_.outputs.clear();
  step_.sources.clear();
  step_.embeddings.rows = 0;
}

/// Positions `first` to `end`, with the trunk's h. Its run starts at its step's row `first_row`.
void DraftHead::add_true_rows(const DraftInput& draft, int first_row, int first, int end) {
  const ops::Run& run = draft.input.run;
  step_.runs.push_back({run.slot, first, end - first, run.pages});
  for (int t = first; t < end; ++t) {
    add_row(draft.input.sequence[t + 1], {.row = t < run.position ? kNone : first_row + t - run.position,
                                          .keep = t == first ? first_row + draft.kept - 1 : kNone});
  }
}

/// The row that makes guess number `depth`.
void DraftHead::add_guessing_row(const DraftInput& draft, int depth, int32_t hidden_row) {
  step_.runs.push_back({draft.input.run.slot, end_of(draft) - 1 + depth, 1, draft.input.run.pages});
  step_.outputs.push_back(step_.rows());
  add_row(depth > 0 ? draft.guesses[depth - 1] : draft.input.sequence[end_of(draft)], {.row = hidden_row});
}

void DraftHead::add_row(int32_t token, ops::HiddenSource source) {
  const MatrixView entry = weights_.embeddings.slice(token, 1);
  std::memcpy(&embeddings_[step_.embeddings.rows++ * entry.bytes()], entry.data, entry.bytes());
  step_.sources.push_back(source);
}

void DraftHead::run() {
  narrowed_.embeddings.rows = static_cast<int>(step_.outputs.size());
  narrowed_.outputs.resize(step_.outputs.size());
  std::iota(narrowed_.outputs.begin(), narrowed_.outputs.end(), 0);
  device_.run(step_, [this] { apply(); });
}

void DraftHead::check(const DraftInput& draft) const {
  const auto& [run, sequence] = draft.input;
  if (draft.kept < 1 || draft.kept > run.count) fail("{} rows cannot stand of a run of {}", draft.kept, run.count);
  if (wanted(draft) > ops::kMaxDrafts) fail("{} guesses are wanted, not up to {}", wanted(draft), ops::kMaxDrafts);
  if (!draft.chances.empty() && draft.chances.size() != draft.guesses.size()) {
    fail("there is room for {} chances of {} guesses", draft.chances.size(), draft.guesses.size());
  }
  const int end = end_of(draft), reach = end + wanted(draft);
  if (std::ssize(sequence) <= end) fail("the draft head needs the token after the rows that stood");
  if (reach > capacity_.context) fail("{} tokens do not fit in the context of {}", reach, capacity_.context);
  check_pages(run, reach, capacity_);
  check_tokens(sequence.subspan(run.position, draft.kept + 1), weights_.embeddings.rows);
}

}  // namespace terrace::model
