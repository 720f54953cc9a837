#pragma once

#include <memory>
#include <string>

#include "backend/gpu/open.h"
#include "backend/gpu/runtime/runtime.h"

namespace terrace::gpu {

std::unique_ptr<ops::Device> make_device(std::string name, std::unique_ptr<Runtime> runtime,
                                         const ops::Capacity& capacity, const Policy& policy, const ops::Tiers& tiers,
                                         std::shared_ptr<ops::ExpertStore> store = nullptr);

}  // namespace terrace::gpu
