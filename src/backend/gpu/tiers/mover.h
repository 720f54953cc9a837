#pragma once

#include "backend/gpu/tiers/source.h"

namespace terrace::gpu {

/// Copies the experts that the policy admits into their slots, on a queue of its own. No step waits for it: one that
/// reaches an expert before it is whole sees a miss.
class Mover {
 public:
  static constexpr int kMostJobs = 256;

  struct Job {
    ops::ExpertId id;
    std::byte* slot;
    const std::byte** entry;  ///< in the device's table
  };

  /// Pinned experts leave the link to others while the device's flag `pause` is up.
  /// The device's `counters` are zero, one for each of `kMostJobs`.
  Mover(Runtime& runtime, const ExpertLayers& layers, bool pinned, const uint32_t* pause, int32_t* counters);

  int most_jobs() const { return static_cast<int>(jobs_.size()); }
  /// How many more jobs `add` takes.
  int room() const { return most_jobs() - static_cast<int>(added_ - retired_); }
  /// Called in each decode step of the trunk, which take about `seconds`: how many new jobs the next has time for.
  int pace(double seconds);

  /// The caller's thread gathers an expert that is not pinned. If its file cannot be read, the job is not taken.
  [[nodiscard]] bool add(const Job& job);
  /// Starts the jobs, whose slots no step may be reading.
  void start();
  /// Calls `whole` for each job that has ended since the last call. With `all` it starts and waits for every job.
  void collect(bool all, const std::function<void(const Job&)>& whole);

  /// Bytes a second that a decode step's fetches reach. The sample's experts are pinned, and fit in `empty`.
  double measure_link(const ExpertLayer& sample, std::span<std::byte* const> empty);

 private:
  int place(int64_t number) const { return static_cast<int>(number % std::ssize(jobs_)); }
  /// Copies an expert to the pinned buffer of a place, and points `parts` there.
  bool gather(ops::ExpertId id, int place, std::span<const std::byte*, 3> parts);

  const ExpertLayers& layers_;
  bool pinned_;
  const uint32_t* pause_;
  int32_t* counters_;
  int64_t largest_slot_;
  kernels::RowStage stage_;
  std::unique_ptr<Runtime> queue_;
  Memory mapped_;
  kernels::Move* moves_ = nullptr;  ///< by place in the ring, as are the next three
  uint32_t* done_ = nullptr;
  std::byte* gathered_ = nullptr;
  std::vector<std::optional<Job>> jobs_;  ///< empty once collected
  int64_t retired_ = 0, started_ = 0, added_ = 0;

  bool left_over_ = false;           ///< by the last `collect`
  int ended_ = 0, per_step_;         ///< since the last `pace`; what a step has time for
  double seconds_to_gather_ = 5e-4;  ///< an expert
  double gathering_seconds_ = 0;     ///< since the last `start`
};

}  // namespace terrace::gpu
