#pragma once

#include <string>
#include <vector>

#include "engine/options.h"
#include "memory/plan.h"
#include "model/checkpoint.h"

namespace terrace {

/// What a memory plan is made from, as the model and the machine are now.
struct Survey {
  std::vector<std::string> devices;  ///< resolved
  PlanInputs inputs;
};

/// `devices` are resolved. A GPU's driver starts.
Machine survey_machine(const std::vector<std::string>& devices, int64_t held_model_bytes);

/// Starts a GPU's driver, but reads no weights. `checkpoint` must outlive the result. The device `auto` becomes several
/// GPUs if together they hold more of the model than the first does.
Survey survey(const model::Checkpoint& checkpoint, const EngineOptions& options);

/// The GPU memory that this process holds, the driver's share included, given what its devices have allocated since the
/// survey. Memory that another program has taken since then counts too.
int64_t vram_in_use(const Survey& before, int64_t allocated_bytes);

}  // namespace terrace
