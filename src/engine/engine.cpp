#include "engine/engine.h"

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/device_group.h"
#include "engine/drafter.h"
#include "engine/generation.h"
#include "engine/policy.h"
#include "engine/scheduler.h"
#include "engine/survey.h"
#include "model/model.h"

namespace terrace {
namespace {

/// The sequence that reads a finished reply again in idle time.
constexpr RequestId kRereading = -1;

/// Several devices take a prompt step in pieces, one after another, and idle at its start and end. So it has this many
/// chunks for each.
constexpr int kChunksPerDevice = 2;

/// A part of the prompt step, but not so small that the step's fixed cost swamps it.
int part_of(int chunk, int parts, int least) { return std::max(chunk / parts, std::min(chunk, least)); }

/// With an expert cache, a step of any length moves most experts over the link.
int short_chunk(const MemoryPlan& plan) { return part_of(plan.chunk, plan.vram.cached ? 2 : 4, 128); }

Pacing pacing_of(const MemoryPlan& plan, const EngineOptions& options) {
  const auto devices = static_cast<int>(plan.cards.size());
  return {devices > 1 ? kChunksPerDevice * devices * plan.chunk : plan.chunk, short_chunk(plan), options.reply_share};
}

MemoryPlan plan_and_warn(const Survey& surveyed, const EngineOptions& options) {
  MemoryPlan plan = make_plan(surveyed.inputs);
  if (plan.ram.store_bytes > 0) {
    options.warn(
        fmt::format("RAM keeps {} MiB of experts, and the others are read from disk", plan.ram.store_bytes >> 20));
  } else if (!plan.ram.holds_weights) {
    options.warn(fmt::format("the model wants {} MiB of RAM and can have {}, so it will wait for the disk",
                             plan.ram.total() >> 20, plan.ram.limit_bytes >> 20));
  }
  return plan;
}

}  // namespace

struct Engine::State {
  State(const model::Checkpoint& checkpoint, const EngineOptions& options)
      : vocabulary(checkpoint.config().vocabulary),
        surveyed(survey(checkpoint, options)),
        plan(plan_and_warn(surveyed, options)),
        devices(checkpoint, surveyed.devices, plan, options),
        model(checkpoint, devices.placement(short_chunk(plan)), plan.capacity),
        prefixes(devices, plan.capacity.pages,
                 options.prefix_cache ? std::optional(plan.ram.prefix_bytes) : std::nullopt),
        scheduler(plan.capacity, pacing_of(plan, options), prefixes),
        drafter(model, scheduler, plan.capacity, parse_engine_policy(options.policy)) {}

  void step(int most_rows);
  void run(const Batch& batch);
  void judge(const Work& work, int first_output);
  void fail_running(const Error& error);
  void drop(RequestId request);
  void reread_later(Sequence sequence);

  int vocabulary;
  Survey surveyed;
  MemoryPlan plan;
  DeviceGroup devices;
  model::Model model;
  PrefixCache prefixes;
  Scheduler scheduler;
  Drafter drafter;

  std::unordered_map<RequestId, Generation> generations;
  RequestId next_id = 0;
  /// Finished exchanges, the latest last. Their replies went by the decode path, so the prefix cache lacks them.
  std::deque<std::vector<int32_t>> unread;
  EngineStatistics totals;

  // Kept between steps for their memory.
  std::vector<model::Input> inputs;
  std::vector<int32_t> outputs;
  std::vector<Outcome> outcomes;
  StepResult result;
};

void Engine::State::step(int most_rows) {
  result.rows = result.sequences = 0;
  result.events.clear();
  try {
    const Batch& batch = scheduler.next(most_rows);
    result.path = batch.path;
    if (!batch.work.empty()) run(batch);
    totals.device_failed = totals.device_failed && batch.work.empty();
  } catch (const Error& error) {
    totals.device_failed = true;
    fail_running(error);
  }
  for (const Event& event : result.events) {
    if (event.finish) drop(event.request);
  }
  if (result.rows > 0) devices.note_step(generations.empty());
}

void Engine::State::run(const Batch& batch) {
  const Stopwatch stopwatch;
  inputs.clear();
  outputs.clear();
  for (const Work& work : batch.work) {
    inputs.push_back({work.run, work.sequence->tokens});
    result.rows += work.run.count;
    for (int row = result.rows - work.outputs; row < result.rows; ++row) outputs.push_back(row);
  }
  result.sequences = static_cast<int>(inputs.size());
  model.forward(batch.path, inputs, outputs);

  outcomes.clear();
  for (int output = 0; const Work& work : batch.work) {
    judge(work, output);
    output += work.outputs;
  }
  drafter.follow(batch.path, outcomes, stopwatch.seconds());
  scheduler.finish(stopwatch.seconds());
}

/// Moves a sequence past its run. Each token is the model's own draw, and a guess stands only if it is that token.
void Engine::State::judge(const Work& work, int first_output) {
  Sequence& sequence = *work.sequence;
  const int drafts = work.run.drafts;
  std::array<int32_t, ops::kMaxDrafts> guesses = {};
  std::ranges::copy(std::span(sequence.tokens).last(drafts), guesses.begin());
  sequence.limit_guesses(0);
  sequence.accepted = 0;

  int remaining = 0;
  bool failed = false;
  for (int row = 0; row < work.outputs; ++row) {
    Generation& generation = generations.at(sequence.request);
    Event& event = result.events.emplace_back(generation.extend(model.head(), first_output + row));
    event.request = sequence.request;
    event.cached_tokens = sequence.cached_tokens;
    if (generation.met_bad_logits()) scheduler.distrust();
    failed = !event.token;
    if (failed) break;
    sequence.tokens.push_back(*event.token);
    ++totals.reply_tokens;
    remaining = event.finish ? 0 : generation.remaining();
    if (event.finish || row == drafts || guesses[row] != event.token) break;
    ++sequence.accepted;
  }
  sequence.position += work.run.count - drafts + sequence.accepted;
  totals.drafted_tokens += drafts;
  totals.accepted_tokens += sequence.accepted;
  if (failed) {
    sequence.trusted = false;
  } else {
    outcomes.push_back({&sequence, work.run, remaining, work.outputs > 0 && remaining == 0});
  }
}

void Engine::State::fail_running(const Error& error) {
  scheduler.distrust();
  scheduler.remove(kRereading);
  for (const Sequence& sequence : scheduler.running()) {
    const auto ends_it = [&](const Event& event) { return event.request == sequence.request && event.finish; };
    if (std::ranges::any_of(result.events, ends_it)) continue;
    result.events.push_back({.request = sequence.request, .finish = Finish::failed, .error = error.what()});
  }
}

void Engine::State::drop(RequestId request) {
  generations.erase(request);
  try {
    if (std::optional<Sequence> sequence = scheduler.remove(request)) reread_later(*std::move(sequence));
  } catch (const Error&) {
    // The device failed to save a state. The next step will say so, if it lasts.
    scheduler.distrust();
    scheduler.remove(request);
  }
}

void Engine::State::reread_later(Sequence sequence) {
  if (!prefixes.keeps() || !sequence.trusted || sequence.known() - sequence.prompt_tokens <= kLeastStateGap) return;
  sequence.tokens.resize(std::min(sequence.known(), plan.capacity.context));
  unread.push_back(std::move(sequence.tokens));
  if (std::ssize(unread) > plan.capacity.sequences) unread.pop_front();
}

Engine::Engine(const model::Checkpoint& checkpoint, const EngineOptions& options)
    : state_(std::make_unique<State>(checkpoint, options)) {
  options.loading(1);
  set_draft_window(options.draft_window);
  if (const auto tiers = device().tier_statistics(); tiers && !tiers->pinned) {
    options.warn("the experts are not pinned in RAM, so the CPU computes every miss and prompts are slower");
  }
}

Engine::~Engine() = default;

const ops::Capacity& Engine::capacity() const { return state_->plan.capacity; }
const MemoryPlan& Engine::plan() const { return state_->plan; }
int64_t Engine::vram_bytes() const { return vram_in_use(state_->surveyed, state_->devices.memory_bytes()); }
ops::Observable& Engine::device() { return state_->devices; }
std::vector<ops::LayerCensus> Engine::expert_census() { return state_->devices.expert_census(); }
bool Engine::idle() const { return state_->generations.empty(); }
void Engine::set_draft_window(int window) { state_->drafter.set_window(window); }

void Engine::cancel(RequestId request) {
  if (state_->generations.contains(request)) state_->drop(request);
}

EngineStatistics Engine::statistics() const {
  EngineStatistics statistics = state_->totals;
  statistics.waiting = state_->scheduler.waiting();
  statistics.running = static_cast<int>(state_->generations.size()) - statistics.waiting;
  statistics.pages = capacity().pages;
  statistics.busy_pages = idle() ? 0 : statistics.pages - state_->prefixes.spare_pages();
  statistics.cache_ram_bytes = state_->prefixes.ram_bytes();
  statistics.cached_tokens = state_->scheduler.cached_tokens();
  statistics.pauses = state_->scheduler.pauses();
  return statistics;
}

RequestId Engine::submit(Request request) {
  check_prompt(request.prompt, state_->vocabulary, capacity().context);
  Generation generation(request, capacity().context);
  state_->drop(kRereading);
  const int prompt_tokens = static_cast<int>(request.prompt.size());
  std::erase_if(state_->unread, [&](const std::vector<int32_t>& tokens) {
    return common_prefix(tokens, request.prompt) + 1 >= std::ssize(tokens);
  });

  const RequestId id = state_->next_id++;
  state_->scheduler.add({id, std::move(request.prompt), prompt_tokens, std::move(request.checkpoints)});
  state_->generations.emplace(id, std::move(generation));
  return id;
}

const StepResult& Engine::step() {
  const Stopwatch stopwatch;
  state_->drop(kRereading);
  state_->step(INT32_MAX);
  const StepResult& result = state_->result;
  EngineStatistics& totals = state_->totals;
  if (result.path == ops::Path::prompt) {
    totals.prompt_tokens += result.rows;
    totals.prompt_seconds += stopwatch.seconds();
  } else if (result.rows > 0) {
    ++totals.decode_steps;
    totals.decode_seconds += stopwatch.seconds();
  }
  return result;
}

bool Engine::use_idle_time() {
  State& state = *state_;
  if (!idle()) return false;
  if (state.scheduler.running().empty()) {
    if (state.unread.empty()) return false;
    // The last token stays unread, since a draft head needs the one after each that is read.
    const int length = static_cast<int>(state.unread.back().size()) - 1;
    state.scheduler.add({kRereading, std::move(state.unread.back()), length, {length}});
    state.unread.pop_back();
  }
  state.step(part_of(plan().chunk, 8, 32));
  if (std::ranges::none_of(state.scheduler.running(), &Sequence::in_prompt)) state.drop(kRereading);
  return true;
}

void Engine::score(std::span<const int32_t> tokens, int window, const LogitsObserver& observe) {
  if (!idle()) fail("cannot score tokens while requests are in flight");
  check_prompt(tokens, state_->vocabulary, capacity().context);
  const ops::Path path = window > 0 ? ops::Path::decode : ops::Path::prompt;
  const int rows = window > 0 ? std::min(window, ops::kMaxWindow) : std::min(plan().chunk, capacity().outputs);
  const int length = static_cast<int>(tokens.size());

  // That leaves every slot and page free.
  state_->drop(kRereading);
  state_->prefixes.clear();
  std::vector<int32_t> pages(pages_for(length));
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<int32_t> outputs(rows);
  std::iota(outputs.begin(), outputs.end(), 0);

  for (int position = 0; position < length; position += rows) {
    const int count = std::min(rows, length - position);
    const model::Input input{{.slot = 0, .position = position, .count = count, .pages = pages}, tokens};
    state_->model.forward(path, {&input, 1}, std::span(outputs).first(count));
    state_->devices.note_step(false);
    for (int row = 0; row < count; ++row) observe(position + row, state_->model.head().logits(row));
  }
}

}  // namespace terrace
