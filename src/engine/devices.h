#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/options.h"
#include "memory/expert_cache.h"
#include "model/checkpoint.h"
#include "ops/device.h"

namespace terrace {

/// Fails unless the name and the policy are well formed. Touches no hardware.
void check_device(std::string_view name, std::string_view policy);

/// Turns `auto` into the first usable GPU, or else `cpu`. Other names stand.
std::string resolve_device(std::string_view name);

bool is_gpu(std::string_view name);

/// Measures how many bytes a second the threads of `options` read from RAM.
double measure_host_bandwidth(const EngineOptions& options);

/// The threads that compute a GPU's missed experts.
std::shared_ptr<ops::HostExperts> open_host_experts(const EngineOptions& options);

/// `name` is a resolved name, which takes the place of `options.device`. `cache` is null unless the plan has one.
/// `host` is for devices that share one; without it a device gets its own.
std::unique_ptr<ops::Device> open_device(const model::Checkpoint& checkpoint, std::string_view name,
                                         const MemoryPlan& plan, const EngineOptions& options,
                                         std::shared_ptr<ExpertCache> cache,
                                         std::shared_ptr<ops::HostExperts> host = nullptr);

}  // namespace terrace
