#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/gpu/policy.h"
#include "backend/gpu/runtime/runtime.h"
#include "backend/gpu/tuning.h"
#include "ops/device.h"

namespace terrace::gpu {

/// The name of the first usable GPU, such as "cuda:0"; empty if there is none.
std::string first_device();

/// The usable GPUs of that one's vendor which are not part of a processor. Starts a driver's context on each.
std::vector<std::string> separate_cards();

/// These two start the driver.
std::unique_ptr<Runtime> runtime_of(std::string_view name);
Chip chip_of(std::string_view name);

/// Opens `cuda[:N]`, `hip[:N]` or `sim:CHIP`. With a store, an expert cache takes its experts from there.
std::unique_ptr<ops::Device> open(std::string_view name, const ops::Capacity& capacity, const Policy& policy,
                                  const ops::Tiers& tiers = {}, std::shared_ptr<ops::ExpertStore> store = nullptr);

}  // namespace terrace::gpu
