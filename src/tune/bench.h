#pragma once

#include <memory>

#include "engine/options.h"
#include "engine/remembered_cache.h"
#include "model/model.h"
#include "tune/search.h"

namespace terrace::tune {

/// A model on a device, planned and placed as an engine would, whose steps can be repeated.
class Bench {
 public:
  /// `checkpoint` has no draft head, and outlives the bench.
  Bench(const model::Checkpoint& checkpoint, const EngineOptions& options);

  std::string description() const { return device_->description(); }
  /// The most rows of a prompt step.
  int chunk() const { return std::min(plan_.chunk, plan_.capacity.context); }

  /// The first tokens of a sequence, spread over the vocabulary. The step must not outlive the bench.
  Step step(ops::Path path, int rows);

 private:
  void run(ops::Path path, int rows, std::span<const int32_t> outputs);

  MemoryPlan plan_;
  std::unique_ptr<RememberedCache> experts_;
  std::unique_ptr<ops::Device> device_;
  model::Model model_;
  std::vector<int32_t> tokens_, pages_;
};

}  // namespace terrace::tune
