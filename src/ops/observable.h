#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/census.h"
#include "ops/step.h"
#include "ops/tiers.h"

namespace terrace::ops {

/// Time spent in one kind of kernel, over all steps on one path.
struct StageTime {
  Path path = Path::decode;
  std::string name;
  int64_t calls = 0;
  int64_t bytes = 0;
  double seconds = 0;
};

/// Blocks of keys and values that decode steps selected: those that the device had, and those that it took in.
struct KvTraffic {
  int64_t wanted = 0, found = 0, fetched = 0;
};

class ExpertStore;

/// What can be asked between steps of a device, or of several that share a model.
class Observable {
 public:
  virtual ~Observable() = default;

  /// For people, such as "cpu (AVX2, 6 threads)".
  virtual std::string description() const = 0;

  /// Bytes of the device's own memory in use; 0 for one that works in RAM.
  virtual int64_t memory_bytes() const { return 0; }
  /// Nothing unless the device has an expert cache.
  virtual std::optional<TierStatistics> tier_statistics() const { return std::nullopt; }
  /// The mixtures, in the order in which they were made. Empty if the device does not count.
  virtual std::vector<LayerCensus> expert_census() { return {}; }
  /// None unless some experts are read from disk.
  virtual std::vector<ExpertStore*> expert_stores() { return {}; }
  /// Zero unless keys and values lie in RAM.
  virtual KvTraffic kv_traffic() { return {}; }
  /// Measures how many bytes a second the device reads from its memory; 0 if it cannot.
  virtual double measure_bandwidth() { return 0; }

  /// Times every stage of the steps that `work` runs, which slows them. Empty if the device cannot.
  virtual std::vector<StageTime> profile(const std::function<void()>& /*work*/) { return {}; }
};

}  // namespace terrace::ops
