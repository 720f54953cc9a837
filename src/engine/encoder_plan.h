#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/options.h"
#include "model/checkpoint.h"

namespace terrace {

/// The window of the models' own examples. They are made for more, and `EngineOptions::context` gives it.
inline constexpr int kDefaultWindow = 8192;

/// The memory of one encoder.
struct EncoderPlan {
  std::string device;  ///< resolved
  ops::Capacity capacity;
  int chunk = 0;  ///< rows in a step, unless one input has more
  bool releases_pages = false;
  EngineOptions::Reserve needs;
};

struct EncoderPlans {
  std::vector<EncoderPlan> each;
  MemoryPlan whole;  ///< of a process that holds nothing else

  /// What an engine in the same process must leave.
  EngineOptions::Reserve reserve() const;
};

/// Plans for encoders that share a device, with the longest window that fits, up to the default or `job_tokens`. If
/// nothing fits, fails with what is needed. Reads no weights.
EncoderPlans plan_encoders(std::span<const model::Checkpoint* const> checkpoints, const EngineOptions& options);

}  // namespace terrace
