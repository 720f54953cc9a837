#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ops/device.h"

namespace terrace::cpu {

/// Those of "avx512", "avxvnni", "avx2" and "portable" that this processor runs, fastest first. All give the same
/// bytes.
std::vector<std::string_view> instruction_sets();

/// Uses the fastest instruction set unless one is named. Without a store, routed experts are read where they are
/// mapped.
std::unique_ptr<ops::Device> open(const ops::Capacity& capacity, int threads, std::string_view instruction_set = {},
                                  std::shared_ptr<ops::ExpertStore> store = nullptr);

/// Computes the experts that a GPU's cache misses.
std::unique_ptr<ops::HostExperts> open_host_experts(int threads, std::string_view instruction_set = {});

}  // namespace terrace::cpu
