#include "engine/drafter.h"

#include <algorithm>
#include <utility>

#include "base/stopwatch.h"

namespace terrace {

Drafter::Drafter(model::Model& model, Scheduler& scheduler, const ops::Capacity& capacity, const EnginePolicy& policy)
    : model_(model),
      scheduler_(scheduler),
      most_rows_(std::min(capacity.rows, capacity.outputs)),
      suffixes_(policy.suffixes),
      stops_early_(policy.stops_early),
      chooser_(model.has_draft_head()),
      slots_(capacity.sequences) {}

void Drafter::set_window(int window) {
  if (window < kAutoWindow || window > ops::kMaxWindow) {
    fail("the draft window is {}, but must be from {} to {}", window, kAutoWindow, ops::kMaxWindow);
  }
  window_ = window;
}

void Drafter::follow(ops::Path path, std::span<const Outcome> outcomes, double seconds) {
  if (window_ == 1) return;
  if (path == ops::Path::decode) learn(outcomes, seconds);
  guessing_.clear();
  for (const Outcome& outcome : outcomes) {
    slots_[outcome.run.slot].head = {};
    if (path == ops::Path::decode && outcome.remaining > 0) guessing_.push_back(&outcome);
  }
  if (!guessing_.empty()) choose();
  if (model_.has_draft_head()) run_head(path, outcomes);
}

void Drafter::learn(std::span<const Outcome> outcomes, double seconds) {
  int guesses = 0;
  for (const auto& [sequence, run, remaining, ended] : outcomes) {
    // One that catches up after a pause has rows that are neither.
    if (run.count != 1 + run.drafts) return;
    guesses += run.drafts;
    if (ended) continue;
    const std::span gained = std::span(sequence->tokens).last(1 + sequence->accepted);
    slots_[run.slot].head.report(run.drafts, gained, chooser_.acceptance());
  }
  chooser_.note_step(static_cast<int>(outcomes.size()), guesses, seconds);
}

int Drafter::match_of(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  SuffixIndex& index = slot.suffixes;
  if (std::exchange(slot.request, sequence.request) != sequence.request) index.reset(sequence.tokens);
  while (index.size() < sequence.known()) {
    if (index.match() > 0) {
      chooser_.acceptance().note_suffix(index.match(),
                                        sequence.tokens[index.source()] == sequence.tokens[index.size()]);
    }
    index.advance(sequence.tokens);
  }
  return index.match();
}

/// Makes the suffix guesses, and notes how many the head is to make.
void Drafter::choose() {
  choices_.clear();
  for (const Outcome* outcome : guessing_) {
    choices_.push_back({.most = std::min(outcome->remaining - 1, ops::kMaxDrafts),
                        .match = suffixes_ ? match_of(*outcome->sequence) : 0});
  }
  const int room = most_rows_ - static_cast<int>(scheduler_.running().size());
  floors_ = {};
  if (window_ == kAutoWindow) {
    const ClaimFloors floors = chooser_.choose(choices_, room);
    if (stops_early_) floors_ = floors;
  } else {
    chooser_.choose_fixed(choices_, room, window_ - 1);
  }

  for (size_t i = 0; i < choices_.size(); ++i) {
    Sequence& sequence = *guessing_[i]->sequence;
    Slot& slot = slots_[sequence.slot];
    const int count = scheduler_.make_room_for_guesses(sequence, choices_[i].guesses);
    if (choices_[i].from_head) {
      slot.head.wanted = count;
    } else {
      // A source may run on into the guesses, which then repeat.
      for (int guess = 0; guess < count; ++guess) sequence.add_guess(sequence.tokens[slot.suffixes.source() + guess]);
    }
  }
}

void Drafter::run_head(ops::Path path, std::span<const Outcome> outcomes) {
  inputs_.clear();
  for (auto [sequence, run, remaining, ended] : outcomes) {
    // The prefix cache may keep the state after a prompt step, so there the head keeps up even with a reply that ended.
    if (path == ops::Path::decode && ended) continue;
    HeadGuesses& head = slots_[run.slot].head;
    run.pages = sequence->pages.numbers();
    inputs_.push_back({.input = {run, sequence->first(sequence->known())},
                       .kept = sequence->position - run.position,
                       .guesses = std::span(head.tokens).first(head.wanted),
                       .least_chance = floors_.pass,
                       .chances = std::span(head.claims).first(head.wanted)});
  }
  if (inputs_.empty()) return;
  const Stopwatch stopwatch;
  model_.draft(inputs_);
  const double taken = stopwatch.seconds();

  int passes = 0;
  for (const Outcome* outcome : guessing_) {
    HeadGuesses& head = slots_[outcome->run.slot].head;
    const int worth = head.settle(floors_.row);
    for (const int32_t token : std::span(head.tokens).first(worth)) outcome->sequence->add_guess(token);
    passes = std::max(passes, head.made);
  }
  if (passes > 0) chooser_.note_head(static_cast<int>(guessing_.size()), passes, taken);
}

}  // namespace terrace
