#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/gpu/runtime/runtime.h"
#include "backend/gpu/tuning.h"
#include "ops/device.h"

namespace terrace::gpu {

/// What may be pinned, so that the link can read routed experts: the file's pages, or failing that a copy of them.
enum class Pinning { any, file, copy, none };

/// Kernel choices. The defaults are the fastest that keep every promise.
struct Policy {
  std::optional<bool> graph;               ///< replay decode steps from a recorded graph; by default, not on AMD chips
  bool overlap = true;                     ///< start a kernel before its predecessor ends, on chips that can
  MatrixUse matrix = MatrixUse::integers;  ///< `off`, `auto` or `on`
  /// Hand misses to the host by waiting for the queue, not through mapped flags; by default, on AMD chips.
  std::optional<bool> events;
  Pinning pinning = Pinning::any;
  bool lookahead = true;  ///< guess each next layer's misses, and fetch them while the link is idle
  bool lend = true;       ///< let an expert cache use the memory of prompts while none runs
  bool tuned = true;      ///< use the kernels of kernels/cuda_arguments.h, not their portable twins

  std::shared_ptr<Tuning> tuning;  ///< null for the default launches; no key sets it
};

/// Parses `key=value,…`. An unknown key or value is an error.
Policy parse_policy(std::string_view text);

/// The name of the first usable GPU, such as "cuda:0"; empty if there is none.
std::string first_device();

/// The usable GPUs of that one's vendor which are not part of a processor. Starts a driver's context on each.
std::vector<std::string> separate_cards();

/// Starts the driver.
Chip chip_of(std::string_view name);

/// Opens `cuda[:N]`, `hip[:N]` or `sim:CHIP`. With a store, an expert cache takes its experts from there.
std::unique_ptr<ops::Device> open(std::string_view name, const ops::Capacity& capacity, const Policy& policy,
                                  const ops::Tiers& tiers = {}, std::shared_ptr<ops::ExpertStore> store = nullptr);

}  // namespace terrace::gpu
