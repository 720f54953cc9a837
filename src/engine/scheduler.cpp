#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace terrace {
namespace {

/// So that a change deep in a long prompt does not cost all that comes before it.
constexpr int kMostStateGap = 8192;

/// The part of a prompt that may come from the cache. Its last token is read in any case, for the logits.
std::span<const int32_t> reusable(const Sequence& sequence) { return sequence.first(sequence.prompt_tokens - 1); }

}  // namespace

Scheduler::Scheduler(const ops::Capacity& capacity, const Pacing& pacing, PrefixCache& cache)
    : capacity_(capacity), pacing_(pacing), cache_(cache) {
  if (capacity.sequences > std::min(capacity.rows, capacity.outputs)) {
    fail("{} sequences do not fit in a step of {} rows and {} outputs", capacity.sequences, capacity.rows,
         capacity.outputs);
  }
  if (capacity.pages < pages_for(capacity.context)) {
    fail("{} pages do not hold a context of {}", capacity.pages, capacity.context);
  }
  for (int slot = capacity.sequences - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

void Scheduler::add(Sequence sequence) {
  if (sequence.prompt_tokens < 1 || sequence.known() > capacity_.context) {
    fail("a sequence has {} tokens, but must have from 1 to {}", sequence.known(), capacity_.context);
  }
  waiting_.push_back(std::move(sequence));
}

std::optional<Sequence> Scheduler::remove(RequestId request) {
  waiting_.remove_if([&](const Sequence& sequence) { return sequence.request == request; });
  const auto sequence = std::ranges::find(running_, request, &Sequence::request);
  if (sequence == running_.end()) return std::nullopt;
  vacate(*sequence);
  std::optional removed = std::move(*sequence);
  running_.erase(sequence);
  return removed;
}

void Scheduler::distrust() {
  cache_.clear();
  for (Sequence& sequence : running_) sequence.trusted = false;
}

const Batch& Scheduler::next(int most_rows) {
  batch_.work.clear();
  admit();
  const bool any_reply = !std::ranges::all_of(running_, &Sequence::in_prompt);
  if (!any_reply) owed_seconds_ = 0;
  if (owed_seconds_ > 0 || std::ranges::none_of(running_, &Sequence::in_prompt)) plan_decode();
  if (batch_.work.empty()) {
    const bool shares = any_reply && pacing_.reply_share > 0;
    plan_prompt(std::min(shares ? pacing_.shared_rows : pacing_.prompt_rows, most_rows));
  }
  return batch_;
}

void Scheduler::finish(double seconds) {
  if (batch_.path == ops::Path::decode) {
    owed_seconds_ -= seconds;
    return;
  }
  owed_seconds_ = seconds * pacing_.reply_share / (1 - pacing_.reply_share);
  for (const Work& work : batch_.work) {
    Sequence& sequence = *work.sequence;
    const int gap = sequence.position - sequence.kept;
    const bool stopped = sequence.stops.erase(sequence.position) > 0;
    if (!cache_.has_states() || stopped || gap >= (sequence.in_prompt() ? kMostStateGap : kLeastStateGap)) {
      keep(sequence);
    }
  }
}

void Scheduler::admit() {
  for (auto next = waiting_.begin(); next != waiting_.end() && !free_slots_.empty();) {
    const auto sequence = next++;
    PrefixCache::Match match = cache_.find(reusable(*sequence));
    if (follows_another(*sequence, match.length)) continue;
    // A page is left for each that may still grow, or the newcomer might have to pause at once.
    const auto growing = std::ranges::count_if(
        running_, [&](const Sequence& other) { return other.pages.size() < pages_for(capacity_.context); });
    if (PrefixCache::pages_wanted(match, sequence->known()) + growing > cache_.spare_pages()) return;
    running_.splice(running_.end(), waiting_, sequence);
    start(*sequence, std::move(match));
  }
}

/// Whether it does better to wait for a running prompt that starts alike, which then keeps the part that they share.
bool Scheduler::follows_another(const Sequence& sequence, int cached) {
  if (!cache_.keeps()) return false;
  for (Sequence& other : running_) {
    if (!other.in_prompt() || !other.trusted) continue;
    const int shared = common_prefix(reusable(sequence), other.first(other.prompt_tokens));
    if (shared <= other.position) continue;
    if (shared - cached < ops::kPageTokens && !other.stops.contains(shared)) continue;
    other.stops.insert(shared);
    return true;
  }
  return false;
}

void Scheduler::start(Sequence& sequence, PrefixCache::Match match) {
  if (sequence.slot < 0 && sequence.known() == sequence.prompt_tokens) {
    sequence.cached_tokens = match.length;
    cached_tokens_ += match.length;
  }
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  sequence.position = sequence.kept = match.length;
  sequence.trusted = true;
  if (cache_.keeps() && cache_.has_states()) choose_stops(sequence, match.known);
  cache_.restore(std::move(match), sequence.slot, sequence.pages);
  cache_.grow(sequence.pages, sequence.known());
}

/// `known` is where the prompt parts from all earlier ones.
void Scheduler::choose_stops(Sequence& sequence, int known) {
  std::set<int> wanted(sequence.hints.begin(), sequence.hints.end());
  // With no hint, the likeliest later prompts are the same one and longer ones, and this serves both.
  if (wanted.empty()) wanted.insert(sequence.prompt_tokens - 1);
  int last = sequence.position;
  for (const int position : wanted) {
    if (position < 1 || position > sequence.prompt_tokens) continue;
    if (position <= sequence.position) cache_.touch(sequence.first(position));
    if (position - last >= kLeastStateGap) sequence.stops.insert(last = position);
  }
  cache_.touch(sequence.first(sequence.position));

  // Each stop costs a step, so a branch gets its own only where that saves much.
  const auto after = sequence.stops.upper_bound(known);
  const int before = after == sequence.stops.begin() ? sequence.position : *std::prev(after);
  if (known - before >= ops::kPageTokens) sequence.stops.insert(known);
}

void Scheduler::keep(Sequence& sequence) {
  sequence.kept = sequence.position;
  if (sequence.trusted) cache_.keep(sequence.first(sequence.position), sequence.slot, sequence.pages);
}

void Scheduler::vacate(Sequence& sequence) {
  // A client that gives up on a long prompt is likely to send it again.
  if (sequence.in_prompt() && sequence.position - sequence.kept >= kLeastStateGap) keep(sequence);
  cache_.release(sequence.pages);
  free_slots_.push_back(sequence.slot);
}

void Scheduler::pause_latest() {
  Sequence& sequence = running_.back();
  vacate(sequence);
  sequence.limit_guesses(0);
  sequence.accepted = 0;
  sequence.stops.clear();
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  ++pauses_;
}

void Scheduler::plan_prompt(int rows) {
  batch_.path = ops::Path::prompt;
  const auto to_next_stop = [](const Sequence& sequence) {
    return (sequence.stops.empty() ? sequence.prompt_tokens : *sequence.stops.begin()) - sequence.position;
  };
  // Prompts that are nearly read may overtake the others, in up to half of the rows.
  int quick_rows = rows / 2;
  std::vector<Sequence*> others;
  for (Sequence& sequence : running_) {
    if (!sequence.in_prompt()) continue;
    if (sequence.prompt_tokens - sequence.position > quick_rows) {
      others.push_back(&sequence);
      continue;
    }
    const int count = to_next_stop(sequence);
    add_work(sequence, count);
    quick_rows -= count;
    rows -= count;
  }
  for (Sequence* sequence : others) {
    if (rows == 0) break;
    const int count = std::min(rows, to_next_stop(*sequence));
    add_work(*sequence, count);
    rows -= count;
  }
}

void Scheduler::plan_decode() {
  batch_.path = ops::Path::decode;
  int spare_rows = std::min(capacity_.rows, capacity_.outputs) - static_cast<int>(running_.size());
  for (Sequence& sequence : running_) {
    if (sequence.in_prompt()) continue;
    // The latest waits for a page with those that it has, in case another ends first.
    bool has_pages = false;
    while (!(has_pages = cache_.grow(sequence.pages, sequence.known())) && &sequence != &running_.back()) {
      pause_latest();
    }
    if (!has_pages) break;
    sequence.limit_guesses(spare_rows);
    const int unread = static_cast<int>(sequence.tokens.size()) - sequence.position;
    const int count = std::min({unread, ops::kMaxWindow, 1 + spare_rows});
    add_work(sequence, count);
    spare_rows -= count - 1;
  }
}

void Scheduler::add_work(Sequence& sequence, int count) {
  const ops::Run run{.slot = sequence.slot,
                     .position = sequence.position,
                     .count = count,
                     .pages = sequence.pages.numbers(),
                     .drafts = sequence.guesses,
                     .accepted = sequence.accepted};
  const bool reads_all = sequence.position + count == std::ssize(sequence.tokens);
  batch_.work.push_back({.sequence = &sequence, .run = run, .outputs = reads_all ? 1 + sequence.guesses : 0});
}

int Scheduler::make_room_for_guesses(Sequence& sequence, int wanted) {
  if (cache_.grow(sequence.pages, sequence.known() + wanted)) return wanted;
  return std::max(sequence.pages.size() * ops::kPageTokens - sequence.known(), 0);
}

}  // namespace terrace
