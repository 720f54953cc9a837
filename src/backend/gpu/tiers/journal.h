#pragma once

#include "backend/gpu/tiers/layer.h"
#include "backend/gpu/tiers/split.h"
#include "ops/tiers.h"

namespace terrace::gpu {

/// What a decode step's layers did. Kernels write it on the device, and it crosses the link once, after the step.
class Journal {
 public:
  struct Summary {
    std::vector<ops::ExpertUse> uses;
    std::vector<Arrival> arrivals;
    std::vector<LayerLoad> loads;  ///< without the host's times
    int64_t hits = 0, missed_bytes = 0;
  };

  Journal(Context& context, const ExpertLayers& layers);

  /// For the kernels of a step of so many rows.
  kernels::JournalEntry entry(int layer, int rows) const { return entry_in(device_, layer, rows); }

  /// Queues the copy of a step's entries, and forgets the router rows of the same layers.
  void send(LayerRange range, int rows);
  /// Once that copy has ended.
  Summary& read(LayerRange range, int rows);

  /// From the latest steps of the trunk and of the draft head that were read.
  std::vector<ops::RouterRow>& router_rows() { return router_rows_; }

 private:
  int64_t entry_bytes(int rows) const;
  /// A step's entries are adjacent, so that it sends no more than its rows need.
  int64_t offset(int layer, int rows) const;
  kernels::JournalEntry entry_in(std::byte* memory, int layer, int rows) const;
  void read_placements(int layer, std::span<const kernels::Placement> placements, LayerLoad& load);

  Runtime& runtime_;
  const ExpertLayers& layers_;
  int most_rows_, most_used_, most_experts_, trunk_layers_;
  std::byte* device_;
  Memory host_;
  Summary summary_;
  std::vector<ops::RouterRow> router_rows_;
  std::vector<int32_t> rows_of_;  ///< by expert; zero between layers
};

}  // namespace terrace::gpu
