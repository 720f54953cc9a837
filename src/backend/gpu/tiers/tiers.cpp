#include "backend/gpu/tiers/tiers.h"

#include "base/error.h"

namespace terrace::gpu {
namespace {

/// A longer step had something else to do, such as recording its graph.
constexpr double kLongestStepSeconds = 0.025;

bool is_prompt(const ops::Step& step) { return !step.draft && step.path == ops::Path::prompt; }

}  // namespace

ExpertTiers::ExpertTiers(Context& context, ops::Tiers options, const Policy& policy,
                         std::shared_ptr<ops::ExpertStore> store)
    : context_(context),
      options_(std::move(options)),
      store_(std::move(store)),
      pinning_(options_.may_pin ? policy.pinning : Pinning::none),
      events_(policy.events.value_or(context.runtime().chip().amd)),
      lends_(policy.lend),
      looks_ahead_(policy.lookahead && !events_),
      writes_back_(policy.writeback.value_or(!context.runtime().chip().amd)),
      may_guess_for_store_(policy.lookahead) {
  if (const double share = options_.link_share.value_or(0); !(share >= 0 && share <= 1)) {
    fail("the link's share of misses must be from 0 to 1, not {}", share);
  }
}

int ExpertTiers::add_layer(const ExpertBank& bank, const Matrix& router, const ops::MixtureWeights& weights) {
  if (!weights.draft && !layers_.empty() && layers_.back().draft) fail("a draft head's mixtures must be made last");
  const int row_bytes = layers_.emplace_back(ExpertLayer{bank, weights.experts, weights.draft, router}).longest_row();
  if (row_bytes > kernels::RowStage::kMostBytes) {
    fail("the expert cache takes rows of up to {} bytes, not {}", +kernels::RowStage::kMostBytes, row_bytes);
  }
  if (store_) store_->add_layer(weights);
  return static_cast<int>(layers_.size()) - 1;
}

void ExpertTiers::fill_cache() {
  budget_.emplace(layers_);
  cache_.emplace(context_, layers_, *budget_, statistics_);
  streamer_.emplace(context_, layers_, *cache_, statistics_);
  journal_.emplace(context_, layers_);
  lookahead_.emplace(context_, layers_);
  Storage& storage = context_.storage();
  const std::vector<int> firsts = first_sources(layers_);
  const auto** sources = storage.allocate<const std::byte*>(firsts.back());
  for (size_t l = 0; l < layers_.size(); ++l) sources_.push_back(sources + firsts[l]);
  misses_ =
      storage.allocate<kernels::Miss>(most_of(layers_, [](const ExpertLayer& layer) { return layer.bank.count; }));
  if (context_.runtime().chip().only_counts) return;

  if (!options_.policy || !options_.host) fail("an expert cache needs a policy and the host's experts");
  budget_->divide(*options_.cache_bytes, Streamer::wanted_wave_bytes(layers_, context_.capacity().rows));
  if (store_) feed_.emplace(context_, layers_, *store_);
  cache_->fill(*options_.policy, feed_ ? &*feed_ : nullptr);
}

void ExpertTiers::connect() {
  Runtime& runtime = context_.runtime();
  if (runtime.chip().only_counts) return;
  source_.emplace(runtime, layers_, store_ ? Pinning::none : pinning_);
  if (feed_) feed_->connect(pinning_ != Pinning::none);
  const bool pinned_store = feed_ && feed_->pinned();
  statistics_.pinned = source_->pinned() || pinned_store;
  statistics_.pinning = pinned_store ? "pinned store" : source_->description();
  for (size_t l = 0; source_->pinned() && l < layers_.size(); ++l) {
    runtime.copy(sources_[l], layers_[l].mapped.data(), std::span(layers_[l].mapped).size_bytes());
  }
  cache_->connect(statistics_.pinned, writes_back_, &lookahead_->depot().link->busy);
  if (looks_ahead_ && uses_link()) lookahead_->connect();
  streamer_->connect(*source_, *budget_, store_.get());
  runtime.finish();

  mailbox_ = std::make_shared<Mailbox>(runtime, layers_, context_.most_rows(ops::Path::decode), options_.host, store_);
  measure_both_sides();
  if (lends_) borrow_idle_memory();
  listener_.emplace(mailbox_, options_.patience);
}

void ExpertTiers::borrow_idle_memory() {
  const auto idle = [this] {
    std::vector<std::span<std::byte>> memory = context_.idle_memory();
    memory.push_back(streamer_->idle_memory());
    return memory;
  };
  context_.lend([this, idle] {
    check_usable();
    cache_->keep_within(idle());
  });
  cache_->borrow(idle());
}

void ExpertTiers::measure_both_sides() {
  const bool learns = uses_link() && !options_.link_share;
  double host_seconds = 0;
  for (int p = 0; p < std::ssize(budget_->pools); ++p) {
    const ExpertLayer& layer = *std::ranges::find(layers_, p, &ExpertLayer::pool);
    const ExpertLayer sample = feed_ ? feed_->sample_like(layer) : layer;
    if (p == 0 && statistics_.pinned) statistics_.link_rate = cache_->measure_link(sample);
    const HostSpeed host = mailbox_->measure_host(sample);
    host_seconds += host.expert * budget_->pools[p].experts;
    if (learns) splits_.emplace_back(host, static_cast<double>(budget_->pools[p].slot_bytes) / statistics_.link_rate);
    set_costs(p, learns ? splits_[p].costs() : Split::fixed(uses_link() ? options_.link_share.value_or(0) : 0));
  }
  statistics_.host_rate = static_cast<double>(budget_->expert_bytes()) / host_seconds;
}

void ExpertTiers::set_costs(int pool, const kernels::SplitCosts& costs) {
  cache_->costs(pool) = costs;
  if (pool == 0) statistics_.link_share = costs.host_expert / (costs.host_expert + costs.link_expert);
}

void ExpertTiers::learn_costs(std::span<const LayerLoad> loads) {
  for (int p = 0; p < std::ssize(splits_); ++p) {
    bool used = false;
    for (const LayerLoad& load : loads) {
      if (layers_[load.layer].pool != p) continue;
      splits_[p].add(load);
      used = true;
    }
    if (!used) continue;
    splits_[p].update();
    set_costs(p, splits_[p].costs());
  }
}

void ExpertTiers::check_usable() const {
  if (in_step_) fail("the device cannot go on after a step that failed");
}

void ExpertTiers::begin_step(const ops::Step& step) {
  check_usable();
  in_step_ = true;
  step_time_ = {};
  if (store_) begin_store_step(step);
  if (is_prompt(step)) {
    cache_->send_tables({});
    streamer_->begin_step(step.rows());
  } else {
    ticket_ = mailbox_->begin_step(step.draft, step.mixed_rows());
    listener_->begin_step();
    cache_->send_tables({.ticket = ticket_, .looks_ahead = !step.draft && lookahead_->begin_step() ? 1 : 0});
  }
}

void ExpertTiers::begin_store_step(const ops::Step& step) {
  store_->begin_step(ops::kind_of(step), step.mixed_rows());
  mailbox_->guesses()->begin_step(may_guess_for_store_ && store_->wants_guesses() &&
                                  step.rows() <= StoreGuesses::kMostRows);
  if (!is_prompt(step) && feed_->pinned()) feed_->send_offers(sources_.front());
}

void ExpertTiers::end_step(const ops::Step& step) {
  if (is_prompt(step)) {
    cache_->start_copies();
    cache_->note(ops::StepKind::prompt, streamer_->uses(), {});
    adapt(step.rows());
    context_.runtime().finish();
  } else {
    end_decode_step(step);
  }
  in_step_ = false;
  if (!store_) return;
  store_->end_step(is_prompt(step) ? streamer_->uses() : std::span<const ops::ExpertUse>());
  store_->check();
}

void ExpertTiers::find_places(int layer, std::span<ops::ExpertPlace> places) const {
  for (ops::ExpertId id{layer, 0}; id.expert < std::ssize(places); ++id.expert) {
    const auto below = store_ && !store_->has(id) ? ops::ExpertPlace::disk : ops::ExpertPlace::ram;
    places[id.expert] = cache_->slot(layer, id.expert) != nullptr ? ops::ExpertPlace::gpu : below;
  }
}

void ExpertTiers::adapt(int prompt_rows) {
  cache_->adapt(journal_->router_rows(), std::exchange(step_seconds_, 0), prompt_rows);
  journal_->router_rows().clear();
}

void ExpertTiers::end_decode_step(const ops::Step& step) {
  const LayerRange range = mailbox_->range();
  // The trunk's step hides the work on the cache. A draft step is too short for that.
  if (!step.draft) {
    lookahead_->start_carriers(ticket_ + range.end - 1);
    const Stopwatch stopwatch;
    cache_->start_copies();
    if (step_seconds_ > 0) adapt(0);
    statistics_.policy_seconds += stopwatch.seconds();
  }
  journal_->send(range, step.mixed_rows());
  listener_->await_step();
  context_.runtime().finish();
  if (mailbox_->device_gave_up()) fail("the host's experts did not answer in {} ms", options_.patience.count());

  Journal::Summary& summary = journal_->read(range, step.mixed_rows());
  cache_->note(step.draft ? ops::StepKind::draft : ops::StepKind::decode, summary.uses, summary.arrivals);
  statistics_.hits += summary.hits;
  statistics_.missed_bytes += summary.missed_bytes;
  for (LayerLoad& load : summary.loads) {
    load.host_seconds = mailbox_->seconds(load.layer);
    statistics_.on_host += load.host_experts;
    statistics_.over_link += load.fetches;
    statistics_.carried += load.carried;
    statistics_.carried_misses += load.carried_misses;
    statistics_.host_seconds += load.host_seconds;
    statistics_.device_seconds += load.device_seconds;
    statistics_.waiting_seconds += load.waiting_seconds;
  }
  learn_costs(summary.loads);
  if (step.draft) return;
  lookahead_->learn(summary.loads);
  step_seconds_ = std::min(step_time_.seconds(), kLongestStepSeconds);
}

std::vector<int> ExpertTiers::later_layers(int layer) const {
  if (!guesses_for_store()) return lookahead_->guesses_after(layer) ? std::vector{layer + 1} : std::vector<int>();
  const std::span<const int> later = mailbox_->guesses()->layers_after(layer);
  return {later.begin(), later.end()};
}

std::vector<Matrix> ExpertTiers::later_routers(int layer) const {
  std::vector<Matrix> routers;
  for (const int later : later_layers(layer)) routers.push_back(layers_[later].router);
  return routers;
}

kernels::LaterLayer ExpertTiers::describe_later(int layer, int first_logit) const {
  const ExpertLayer& own = layers_[layer];
  return {slots(layer), sources_[layer], first_logit, own.bank.count, own.bank.used, own.depot_layout()};
}

void ExpertTiers::foresee(int layer, const Chosen& chosen) {
  kernels::Foresee task{.logits = chosen.logits, .rows = chosen.rows, .posted = mailbox_->guesses()->room(layer)};
  int count = 0, first_logit = chosen.first_later_logit;
  for (const int later : later_layers(layer)) {
    task.layers[count++] = describe_later(later, first_logit);
    first_logit += layers_[later].router.tile_count() * kTileRows;
  }
  if (count > 0) context_.launch({"experts.guess"}, task, {count}, kernels::RowStage{}.shared_bytes());
}

void ExpertTiers::exchange(int layer, const Chosen& chosen) {
  const ExpertBank& bank = layers_[layer].bank;
  const kernels::Exchange exchange{.state = cache_->on_device().hand_off,
                                   .flags = mailbox_->flags(),
                                   .choices = chosen.choices,
                                   .misses = misses_,
                                   .journal = journal_->entry(layer, chosen.rows),
                                   .layer = layer,
                                   .rows = chosen.rows,
                                   .used = bank.used,
                                   .width = bank.gate.inputs};
  if (guesses_for_store()) foresee(layer, chosen);
  dispatch(exchange, chosen.x);
  if (events_) context_.runtime().finish();
  resolve(exchange, chosen);
}

void ExpertTiers::dispatch(const kernels::Exchange& exchange, const float* x) {
  const ExpertSlots::Tables& tables = cache_->on_device();
  const ExpertLayer& layer = layers_[exchange.layer];
  kernels::Dispatch task{.exchange = exchange,
                         .depot = lookahead_->depot(),
                         .layout = layer.depot_layout(),
                         .experts = layer.bank.count,
                         .pool = tables.pools + layer.pool,
                         .spares = tables.spares[layer.pool],
                         .sources = sources_[exchange.layer],
                         .x = x,
                         .host_x = mailbox_->inputs(),
                         .host_placements = mailbox_->placements(),
                         .last = exchange.layer == mailbox_->range().end - 1};
  for (int part = 0; part < 3; ++part) {
    task.formats[part] = layer.format(part);
    task.offsets[part] = layer.offsets()[part];
  }
  const int threads = round_up(exchange.pairs(), 32) + exchange.rows * exchange.width / 8;
  context_.launch({"experts.dispatch"}, task, {}, task.shared_bytes(),
                  std::min(+task.kMaxTeams, ceil_div(threads, 32)));
}

void ExpertTiers::resolve(const kernels::Exchange& exchange, const Chosen& chosen) {
  const int layer = exchange.layer;
  const kernels::Collect collect{.exchange = exchange,
                                 .patience = static_cast<uint64_t>(std::chrono::nanoseconds(options_.patience).count()),
                                 .results = mailbox_->results(),
                                 .computed = chosen.computed};
  const Grid grid = uses_link() ? layers_[layer].fetch_grid() : Grid{kernels::Resolve::kChores, 0};
  kernels::Resolve task{.collect = collect,
                        .collects = !events_,
                        .abreast = grid.y,
                        .depot = lookahead_->depot(),
                        .logits = chosen.logits};
  if (lookahead_->guesses_after(layer)) task.next = describe_later(layer + 1, chosen.first_later_logit);
  context_.launch({"experts.fetch"}, task, {grid.x, 1 + grid.y},
                  std::max(kernels::RowStage{}.shared_bytes(), collect.shared_bytes()));
  if (!events_ || mailbox_->requested_layer() != layer) return;
  listener_->await_layer(layer);
  context_.launch({"experts.collect"}, collect, {}, collect.shared_bytes());
}

}  // namespace terrace::gpu
