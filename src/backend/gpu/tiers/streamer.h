#pragma once

#include <deque>
#include <functional>

#include "backend/gpu/tiers/slots.h"

namespace terrace::gpu {

/// Some of a layer's batches, whose experts are all at `slots`.
struct ReadyBatches {
  const ExpertBatch* batches;
  int count, experts, pairs;
  const std::byte* const* slots;
};

/// Brings a prompt's missing experts through a ring of its own, so that the cache keeps its contents. The copy engine
/// fills the ring with waves of experts in the file's layout, while earlier waves are retiled and multiplied.
class Streamer {
 public:
  Streamer(Context& context, const ExpertLayers& layers, const ExpertSlots& cache, ops::TierStatistics& statistics);

  /// With a `store`, the experts come from there.
  void connect(ExpertSource& source, const CacheBudget& budget, ops::ExpertStore* store);

  /// Waves of this size keep the link busy while a step of so many rows does a layer's other work.
  static int64_t wanted_wave_bytes(const ExpertLayers& layers, int rows);
  /// What prompts of up to the context's `most_rows` leave alone.
  std::span<std::byte> idle_memory() const;

  void begin_step(int rows);
  /// Calls `multiply` for each of the layer's `batches` once, a group at a time.
  void run(int layer, const ExpertBatch* batches, int count, const std::function<void(const ReadyBatches&)>& multiply);
  std::span<const ops::ExpertUse> uses() const { return uses_; }

 private:
  struct Tables {
    const std::byte** slots;
    ExpertBatch* batches;
    kernels::Move* moves;
  };

  struct Wave {
    int layer = 0, segment = 0;
    std::vector<int> experts;
    int batches = 0, moves = 0, pairs = 0;  ///< for those of its experts that turned out to be routed
  };

  struct Segment {
    std::unique_ptr<Runtime> queue;
    Memory gathered;
  };

  int64_t wave_bytes(int rows) const;
  bool uses_ring(int rows) const;
  std::byte* segment_memory(int segment) const { return memory_.get() + (segment + 1) * wave_bytes_; }
  void read_routing(int layer, const ExpertBatch* batches, int count);
  /// Adds waves for the layer's missing experts that `wanted` accepts, until there are `most_waves`.
  void plan_waves(int layer, size_t most_waves, const std::function<bool(int)>& wanted);
  void guess_waves(int layer);
  /// Returns the cached experts, as a wave that needs no move.
  Wave send_tables(int layer);
  /// Retiles a wave's experts into the slots that it is multiplied from.
  void fetch(const Wave& wave, const kernels::Move* moves);
  void start_waves();
  void start(const Wave& wave);
  void start_from_store(const Wave& wave);
  /// Tells the store of the waves that have yet to start, which are all of this layer.
  void announce_waves(int layer);
  /// Where a part of a wave's expert lies in its segment.
  int64_t offset(const Wave& wave, int index, int part) const;

  Context& context_;
  const ExpertLayers& layers_;
  const ExpertSlots& cache_;
  ops::TierStatistics& statistics_;
  int most_experts_, most_batches_;
  Mirrored<Tables> tables_;
  Memory routing_;

  ExpertSource* source_ = nullptr;
  ops::ExpertStore* store_ = nullptr;
  const CacheBudget* budget_ = nullptr;
  int64_t wave_bytes_ = 0;  ///< in this step
  std::array<Segment, kWavesAhead> ring_;
  Memory memory_;  ///< the tiles of one wave, then the ring

  bool uses_ring_ = true;  ///< in this step; if not, waves are fetched straight from RAM
  int rows_ = 0, next_segment_ = 0;
  std::deque<Wave> waves_;
  size_t started_ = 0;
  std::vector<std::span<const ExpertBatch>> routed_;  ///< by expert
  std::vector<ops::ExpertUse> uses_;
  std::vector<Stretch> stretches_;
};

}  // namespace terrace::gpu
