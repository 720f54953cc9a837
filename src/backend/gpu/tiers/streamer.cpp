#include "backend/gpu/tiers/streamer.h"

namespace terrace::gpu {
namespace {

/// Each time that the average expert has this many more rows, one more wave sets out before its layer is routed: it is
/// then likely to be wanted, and the layer's other work is long enough to hide it.
constexpr int kRowsPerGuess = 16;
constexpr int kBlocksPerMove = 16;
/// A wave has enough experts to fill a large card's multiprocessors, and in a long step one for each so many rows that
/// the average expert has.
constexpr int64_t kUsualWaveBytes = 48 << 20;
constexpr int kRowsPerWaveExpert = 2;

int guessed_waves(const ExpertLayer& layer, int rows) {
  return std::min(kWavesAhead, rows * layer.bank.used / layer.bank.count / kRowsPerGuess);
}

}  // namespace

Streamer::Streamer(Context& context, const ExpertLayers& layers, const ExpertSlots& cache,
                   ops::TierStatistics& statistics)
    : context_(context),
      layers_(layers),
      cache_(cache),
      statistics_(statistics),
      most_experts_(most_of(layers, [](const ExpertLayer& layer) { return layer.bank.count; })),
      most_batches_(
          most_of(layers, [&](const ExpertLayer& layer) { return layer.bank.most_batches(context.capacity().rows); })),
      tables_(context,
              [&](Workspace& memory) {
                return Tables{memory.take<const std::byte*>(most_experts_, 1),
                              memory.take<ExpertBatch>(most_batches_, 1), memory.take<kernels::Move>(most_experts_, 1)};
              }),
      routing_(context.runtime().allocate_host(round_up<size_t>(most_batches_ * sizeof(ExpertBatch), 16))) {}

void Streamer::connect(ExpertSource& source, const CacheBudget& budget, ops::ExpertStore* store) {
  source_ = &source;
  store_ = store;
  budget_ = &budget;
  memory_ = context_.runtime().allocate(budget.waves_bytes());
  for (Segment& segment : ring_) {
    segment.queue = context_.runtime().another_queue();
    if (!source.pinned() && store == nullptr) segment.gathered = segment.queue->allocate_host(wave_bytes(0));
  }
}

int64_t Streamer::wanted_wave_bytes(const ExpertLayers& layers, int rows) {
  return std::max(kUsualWaveBytes, most_of(layers, [&](const ExpertLayer& layer) {
                    const ExpertBank& bank = layer.bank;
                    const int experts =
                        std::min(rows * bank.used / bank.count / kRowsPerWaveExpert, bank.count / kWavesAhead);
                    return round_up<int64_t>(experts * layer.slot_bytes(), 256);
                  }));
}

/// Pinned RAM is not lent, so waves that must be gathered stay small.
int64_t Streamer::wave_bytes(int rows) const {
  const int64_t wanted = source_->pinned() ? wanted_wave_bytes(layers_, rows) : kUsualWaveBytes;
  return std::clamp(wanted, budget_->least_wave_bytes(), budget_->wave_bytes);
}

std::span<std::byte> Streamer::idle_memory() const {
  const int rows = context_.most_rows(ops::Path::prompt);
  const int waves = rows == 0 ? 0 : uses_ring(rows) ? kWavesAhead + 1 : 1;
  return std::span(memory_.get(), budget_->waves_bytes()).subspan(waves * wave_bytes(rows));
}

/// A short prompt routes to scattered experts, which a kernel reads faster than the copy engine does one by one, and
/// has little work for the link to hide behind.
bool Streamer::uses_ring(int rows) const {
  return !source_->pinned() ||
         most_of(layers_, [&](const ExpertLayer& layer) { return guessed_waves(layer, rows); }) > 0;
}

void Streamer::begin_step(int rows) {
  rows_ = rows;
  uses_ring_ = uses_ring(rows);
  wave_bytes_ = wave_bytes(rows);
  uses_.clear();
  guess_waves(0);
  start_waves();
}

void Streamer::run(int layer, const ExpertBatch* batches, int count,
                   const std::function<void(const ReadyBatches&)>& multiply) {
  read_routing(layer, batches, count);
  const int last_guessed = waves_.empty() ? -1 : waves_.back().experts.back();
  plan_waves(layer, SIZE_MAX, [&](int expert) { return expert > last_guessed && !routed_[expert].empty(); });
  if (store_ != nullptr) announce_waves(layer);
  const Wave cached = send_tables(layer);
  if (layer + 1 < std::ssize(layers_) && !layers_[layer + 1].draft) guess_waves(layer + 1);

  ReadyBatches ready{tables_.device.batches, 0, 0, 0, tables_.device.slots};
  const auto multiply_next = [&](const Wave& wave) {
    ready = {ready.batches + ready.count, wave.batches, wave.moves, wave.pairs, ready.slots};
    if (ready.count > 0) multiply(ready);
    start_waves();
  };
  multiply_next(cached);
  for (const kernels::Move* moves = tables_.device.moves; !waves_.empty() && waves_.front().layer == layer;) {
    const Wave wave = std::move(waves_.front());
    waves_.pop_front();
    fetch(wave, moves);
    moves += wave.moves;
    multiply_next(wave);
  }
}

void Streamer::fetch(const Wave& wave, const kernels::Move* moves) {
  const ExpertLayer& layer = layers_[wave.layer];
  for (const MatrixView& part : layer.parts(0)) statistics_.streamed_bytes += std::ssize(wave.experts) * part.bytes();
  if (uses_ring_) {
    --started_;
    ring_[wave.segment].queue->finish();
  }
  if (wave.moves == 0) return;
  const Grid grid = uses_ring_ ? Grid{kBlocksPerMove, wave.moves} : layer.fetch_grid();
  const kernels::Fetch task{.moves = moves, .count = wave.moves, .abreast = grid.y};
  context_.launch({"experts.stream", wave.moves * layer.slot_bytes()}, task, grid, task.stage.shared_bytes());
  // After this the segment may be filled again.
  if (uses_ring_) context_.runtime().finish();
}

void Streamer::read_routing(int layer, const ExpertBatch* batches, int count) {
  copy_table(context_.runtime(), routing_.get(), batches, count * int64_t{sizeof(ExpertBatch)});
  context_.runtime().finish();
  routed_.assign(layers_[layer].bank.count, {});
  for (const ExpertBatch& batch : std::span(reinterpret_cast<const ExpertBatch*>(routing_.get()), count)) {
    if (batch.count == 0) continue;
    std::span<const ExpertBatch>& own = routed_[batch.expert];
    if (own.empty()) uses_.push_back({{layer, batch.expert}, 0});
    own = {own.empty() ? &batch : own.data(), own.size() + 1};
    uses_.back().rows += batch.count;
  }
}

void Streamer::plan_waves(int layer, size_t most_waves, const std::function<bool(int)>& wanted) {
  const size_t wave_experts = wave_bytes_ / layers_[layer].slot_bytes(), before = waves_.size();
  for (int expert = 0; expert < layers_[layer].bank.count; ++expert) {
    if (cache_.slot(layer, expert) != nullptr || !wanted(expert)) continue;
    if (waves_.size() == before || waves_.back().experts.size() == wave_experts) {
      if (waves_.size() - before == most_waves) return;
      waves_.push_back({layer, std::exchange(next_segment_, (next_segment_ + 1) % kWavesAhead)});
    }
    waves_.back().experts.push_back(expert);
  }
}

void Streamer::guess_waves(int layer) {
  plan_waves(layer, guessed_waves(layers_[layer], rows_), [](int) { return true; });
}

Streamer::Wave Streamer::send_tables(int layer) {
  ExpertBatch* batch = tables_.host.batches;
  const auto add = [&](Wave& wave, int expert, const std::byte* slot) {
    tables_.host.slots[expert] = slot;
    batch = std::ranges::copy(routed_[expert], batch).out;
    wave.batches += static_cast<int>(routed_[expert].size());
    for (const ExpertBatch& own : routed_[expert]) wave.pairs += own.count;
    ++wave.moves;
  };

  Wave cached;
  for (int expert = 0; expert < std::ssize(routed_); ++expert) {
    const std::byte* slot = cache_.slot(layer, expert);
    if (slot != nullptr && !routed_[expert].empty()) add(cached, expert, slot);
  }
  kernels::Move* move = tables_.host.moves;
  for (Wave& wave : waves_) {
    for (int index = 0; index < std::ssize(wave.experts); ++index) {
      if (routed_[wave.experts[index]].empty()) continue;
      std::array<const std::byte*, 3> sources{};
      for (int part = 0; part < 3; ++part) {
        sources[part] = uses_ring_ ? segment_memory(wave.segment) + offset(wave, index, part)
                                   : layers_[layer].mapped[3 * wave.experts[index] + part];
      }
      std::byte* slot = memory_.get() + index * layers_[layer].slot_bytes();
      *move++ = layers_[layer].move(sources.data(), slot);
      add(wave, wave.experts[index], slot);
    }
  }
  tables_.send();
  return cached;
}

void Streamer::start_waves() {
  while (uses_ring_ && started_ < std::min<size_t>(waves_.size(), kWavesAhead)) start(waves_[started_++]);
}

/// All gates come first, as in a file, so that neighbouring experts share a copy.
int64_t Streamer::offset(const Wave& wave, int index, int part) const {
  const ExpertLayer& layer = layers_[wave.layer];
  return std::ssize(wave.experts) * layer.offsets()[part] + index * layer.parts(0)[part].bytes();
}

void Streamer::announce_waves(int layer) {
  std::vector<int32_t> experts;
  for (size_t w = started_; w < waves_.size(); ++w) std::ranges::copy(waves_[w].experts, std::back_inserter(experts));
  store_->expect(layer, experts);
}

/// If a read fails, the step goes on with what the segment holds, and fails at its end.
void Streamer::start_from_store(const Wave& wave) {
  Runtime& queue = *ring_[wave.segment].queue;
  store_->visit(wave.layer, wave.experts, [&](std::span<const int32_t> group) {
    for (const int32_t expert : group) {
      const auto index = static_cast<int>(std::ranges::lower_bound(wave.experts, expert) - wave.experts.begin());
      const auto& [gate, up, down] = store_->experts(wave.layer)[expert];
      for (int part = 0; const MatrixView& view : {gate, up, down}) {
        queue.copy(segment_memory(wave.segment) + offset(wave, index, part++), view.data, view.bytes());
      }
    }
    // After this the store may use their slots again.
    queue.finish();
  });
}

void Streamer::start(const Wave& wave) {
  if (store_ != nullptr) return start_from_store(wave);
  stretches_.clear();
  for (int part = 0; part < 3; ++part) {
    for (int index = 0; index < std::ssize(wave.experts); ++index) {
      const MatrixView view = layers_[wave.layer].parts(wave.experts[index])[part];
      if (index == 0 || stretches_.back().from + stretches_.back().bytes != view.data) {
        stretches_.push_back({view.data, offset(wave, index, part), 0});
      }
      stretches_.back().bytes += view.bytes();
    }
  }
  const Segment& segment = ring_[wave.segment];
  std::byte* const memory = segment_memory(wave.segment);
  if (source_->pinned()) {
    for (const auto& [from, at, bytes] : stretches_) segment.queue->copy(memory + at, from, bytes);
  } else {
    source_->gather(stretches_, segment.gathered.get());
    segment.queue->copy(memory, segment.gathered.get(), stretches_.back().offset + stretches_.back().bytes);
  }
}

}  // namespace terrace::gpu
