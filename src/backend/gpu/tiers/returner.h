#pragma once

#include "backend/gpu/tiers/store_feed.h"

namespace terrace::gpu {

/// Copies experts that the cache gives up to a pinned store that lacks them, on a queue of its own. So RAM needs no
/// copy of what the GPU has. No step waits for it: one that wants an expert on its way reads it from the disk.
class Returner {
 public:
  static constexpr int kMostJobs = 256;

  Returner(Runtime& runtime, const ExpertLayers& layers, StoreFeed& feed);

  /// If it returns true, `slot` must keep its contents until `collect` gives it back.
  [[nodiscard]] bool add(ops::ExpertId id, std::byte* slot);
  void start();
  /// Calls `vacated` for each job that has ended since the last call. With `all` it waits for every job.
  void collect(bool all, const std::function<void(ops::ExpertId id, std::byte* slot)>& vacated);

 private:
  struct Job {
    ops::ExpertId id;
    std::byte* slot;
    ops::ExpertStore::Room room;
  };

  kernels::Return& return_at(int64_t number) const;

  const ExpertLayers& layers_;
  StoreFeed& feed_;
  kernels::RowStage stage_;
  std::unique_ptr<Runtime> queue_;
  Memory mapped_;  ///< a ring of `kernels::Return`
  std::array<Job, kMostJobs> jobs_{};
  int64_t retired_ = 0, started_ = 0, added_ = 0;
};

}  // namespace terrace::gpu
