#pragma once

#include <vector>

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/cache_arguments.h"

namespace terrace::gpu {

/// The device's side of the attention layers whose pages lie in RAM. Kernels write to those pages as to any. A decode
/// step reads them through each layer's slots, and a prompt through one stage that the layers use in turn.
class HostCache {
 public:
  explicit HostCache(Context& context) : context_(context) {}

  /// Whether the pages of such a layer belong in RAM. See ops::Capacity::resident_tokens.
  bool takes(const ops::AttentionWeights& weights) const;
  /// Makes the slots of a layer that it takes.
  kernels::BlockSlots add(const kernels::AttentionLayer& layer);
  /// Before the context's.
  void finish_loading();

  /// After a step has cached its rows, unless it calls `bring`.
  void forget_written(const kernels::AttentionLayer& layer, const kernels::BlockSlots& slots, int rows);
  /// When a page is loaded.
  void forget_page(int page);

  /// Fetches what the rows of a decode step have selected. `arrivals` has room for all of that.
  void bring(const kernels::AttentionLayer& layer, const kernels::BlockSlots& slots, int rows,
             kernels::BlockArrival* arrivals);

  /// Copies what a prompt's run reads to the stage: all its sequence, or only what its rows have selected.
  void stage(const kernels::AttentionLayer& layer, const ops::Run& run, int first_row, bool only_selected);
  /// `cache`, as the stage has it.
  KvCache staged(KvCache cache) const;

  /// Between steps.
  ops::KvTraffic traffic() const;

 private:
  /// Lendable memory for `count` things of `each` values, of which the first `needed()` are in use.
  uint16_t* lendable(int count, int64_t each, const std::function<int()>& needed);

  Context& context_;
  std::vector<std::span<int32_t>> directories_;  ///< each layer's part for page 0
  kernels::BlockCounts* counts_ = nullptr;
  int64_t page_values_ = 0;  ///< the most of any layer
  uint16_t *staged_keys_ = nullptr, *staged_values_ = nullptr;
  kernels::BlockMarks marks_{};
};

}  // namespace terrace::gpu
