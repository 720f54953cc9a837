#pragma once

// How a device runs a model whose routed experts do not all fit in its memory. It keeps some in a cache. A decode
// step's misses are computed by the host or fetched over the link, and a prompt's are streamed. None of it changes a
// result.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/step.h"
#include "ops/weights.h"

namespace terrace::ops {

/// Layers are the mixtures, numbered in the order in which the device made them. A step applies the trunk's or the
/// draft head's, in that order.
struct ExpertId {
  int32_t layer = 0, expert = 0;

  bool operator==(const ExpertId&) const = default;
};

/// Experts of one size share a pool of slots, whichever layer they belong to.
struct CacheShape {
  struct Layer {
    int experts = 0, pool = 0;
  };
  std::vector<Layer> layers;
  std::vector<int> room;  ///< the experts that each pool can keep: possibly 0, and no more than it has
};

struct ExpertUse {
  ExpertId id;
  int32_t rows = 0;  ///< of the step, that were routed to it
};

enum class StepKind { prompt, decode, draft };

/// What a step did.
struct CacheStep {
  StepKind kind = StepKind::decode;
  std::span<const ExpertUse> uses;    ///< each expert once
  std::span<const ExpertId> arrived;  ///< crossed the link for the step, and are in the cache now, whatever its room
};

/// What a layer's router made of one row of a decode step.
struct RouterRow {
  int32_t layer = 0, used = 0;
  std::span<const float> logits;  ///< by expert
};

/// No expert is named twice.
struct CacheChanges {
  std::vector<ExpertId> evicted, admitted;
};

/// Decides what the cache holds. The device does all that it says and tells it the rest, so it knows the contents.
class CachePolicy {
 public:
  virtual ~CachePolicy() = default;

  /// Returns the first contents, which fill the room.
  virtual std::vector<ExpertId> start(const CacheShape& shape) = 0;

  /// Called after each step, while the device waits.
  virtual void note(const CacheStep& step) = 0;

  /// Called once for each step of the trunk that was noted, often while the next one runs. `rows` are from the decode
  /// steps since the last call. It admits up to `most_copies`. With the changes, which last until the next call, each
  /// pool is within its `room`.
  virtual const CacheChanges& adapt(std::span<const RouterRow> rows, int most_copies, std::span<const int> room) = 0;

  /// Only evicts, until each pool is within its room.
  virtual const CacheChanges& shrink(std::span<const int> room) = 0;
};

/// Result number `result` is expert `expert` of input number `row`.
struct HostJob {
  int32_t expert, row, result;
};

/// Computes routed experts in RAM, where they lie, with the arithmetic of ops/exact.h. One thread calls at a time.
class HostExperts {
 public:
  virtual ~HostExperts() = default;

  /// Makes room for experts like this one. Called for each layer before any step.
  virtual void reserve(const FeedForwardWeights& like, int most_rows, int most_jobs) = 0;

  /// Jobs of one expert are adjacent. `inputs` and `results` are dense rows of the model's width. A call without jobs
  /// says that some may follow soon, and never fails.
  virtual void compute(std::span<const FeedForwardWeights> experts, std::span<const HostJob> jobs, const float* inputs,
                       float* results) = 0;
};

struct Tiers {
  /// Device memory for routed experts, the buffers that move them included. Without a value all are resident, and
  /// the other fields are not used.
  std::optional<int64_t> cache_bytes;
  /// The share of a decode step's misses that cross the link. Without a value it follows from measured rates.
  std::optional<double> link_share;
  /// Whether RAM has room to lock all routed experts in it. If not, they move through a small buffer, more slowly.
  bool may_pin = true;
  std::shared_ptr<CachePolicy> policy;
  std::shared_ptr<HostExperts> host;
  /// How long the device and the host wait for each other before the step fails.
  std::chrono::milliseconds patience{20'000};
};

/// What a model asks of a device's memory, without the driver's own share.
struct MemoryNeeds {
  int64_t fixed_bytes = 0;        ///< everything but routed experts
  int64_t expert_bytes = 0;       ///< all routed experts, resident
  int64_t least_cache_bytes = 0;  ///< the smallest `Tiers::cache_bytes` that works
  int64_t host_bytes = 0;         ///< of RAM, for the pages that `Capacity::resident_tokens` leaves there
};

/// Counts run from the start, and are of each step's distinct experts.
struct TierStatistics {
  int64_t slots = 0, experts = 0;                ///< in the cache; in the model
  int64_t lent_slots = 0;                        ///< those of `slots` that prompts and contexts may take back
  int64_t hits = 0, on_host = 0, over_link = 0;  ///< in decode steps
  int64_t missed_bytes = 0;                      ///< of `on_host` and `over_link`
  int64_t admitted = 0, copied_bytes = 0;        ///< to the cache; what that cost in copies of its own
  int64_t written_back_bytes = 0;                ///< from the cache to a store
  double carried = 0, carried_misses = 0;        ///< experts that crossed the link on a guess; those that were wanted
  int64_t spare_shortages = 0;                   ///< how often a decode step used all of a pool's spare slots
  int64_t streamed_bytes = 0;                    ///< for prompts
  int64_t rescued_bytes = 0;                     ///< moved out of slots that were taken back
  double host_seconds = 0;                       ///< spent computing `on_host`
  double device_seconds = 0;                     ///< spent meanwhile on `over_link`
  double waiting_seconds = 0;                    ///< that the device then waited for the host
  double policy_seconds = 0;                     ///< spent on the cache's contents during decode steps
  double host_rate = 0, link_rate = 0;           ///< expert bytes a second, measured while loading
  double link_share = 0;                         ///< of very many misses, by the latest costs
  bool pinned = false;                           ///< whether the link can read the experts where they lie
  std::string pinning;                           ///< for people: how the link reaches the experts
};

}  // namespace terrace::ops
