#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "ops/store.h"

namespace terrace::server {

/// Where a model is, and what it takes there.
struct Footprint {
  std::string device;
  MemoryPlan plan;
  int64_t vram_bytes = 0;
  std::optional<ops::TierStatistics> tiers;
  ops::KvTraffic kv;
  std::optional<ops::StoreStatistics> store;
};

/// What the server asks of an `Engine`, with the same meanings. Tests put a script in its place.
class Generator {
 public:
  virtual ~Generator() = default;

  virtual RequestId submit(Request request) = 0;
  virtual void cancel(RequestId request) = 0;
  virtual bool idle() const = 0;
  virtual const StepResult& step() = 0;
  virtual bool use_idle_time() = 0;
  virtual EngineStatistics statistics() const = 0;
  virtual Footprint footprint() = 0;
  virtual std::vector<ops::LayerCensus> expert_census() = 0;
};

class EngineGenerator final : public Generator {
 public:
  explicit EngineGenerator(Engine& engine) : engine_(engine) {}

  RequestId submit(Request request) override { return engine_.submit(std::move(request)); }
  void cancel(RequestId request) override { engine_.cancel(request); }
  bool idle() const override { return engine_.idle(); }
  const StepResult& step() override { return engine_.step(); }
  bool use_idle_time() override { return engine_.use_idle_time(); }
  EngineStatistics statistics() const override { return engine_.statistics(); }
  Footprint footprint() override {
    ops::Observable& device = engine_.device();
    return {.device = device.description(),
            .plan = engine_.plan(),
            .vram_bytes = engine_.vram_bytes(),
            .tiers = device.tier_statistics(),
            .kv = device.kv_traffic(),
            .store = ops::total_statistics(device.expert_stores())};
  }
  std::vector<ops::LayerCensus> expert_census() override { return engine_.expert_census(); }

 private:
  Engine& engine_;
};

}  // namespace terrace::server
