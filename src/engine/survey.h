#pragma once

#include <string>

#include "engine/options.h"
#include "memory/plan.h"
#include "model/checkpoint.h"

namespace terrace {

/// What a memory plan is made from, as the model and the machine are now.
struct Survey {
  std::string device;  ///< resolved
  PlanInputs inputs;
};

/// `device` is resolved. A GPU's driver starts.
Machine survey_machine(const std::string& device, int64_t held_model_bytes);

/// Starts a GPU's driver, but reads no weights. `checkpoint` must outlive the result.
Survey survey(const model::Checkpoint& checkpoint, const EngineOptions& options);

/// The GPU memory that this process holds, the driver's share included, given what its device has allocated since the
/// survey. Memory that another program has taken since then counts too.
int64_t vram_in_use(const Survey& before, int64_t allocated_bytes);

}  // namespace terrace
