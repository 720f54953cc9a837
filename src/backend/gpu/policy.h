#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "backend/gpu/runtime/runtime.h"

namespace terrace::gpu {

class Tuning;

/// What may be pinned, so that the link can read routed experts: the file's pages, or failing that a copy of them.
enum class Pinning { any, file, copy, none };

/// Kernel choices. The defaults are the fastest that keep every promise.
struct Policy {
  std::optional<bool> graph;               ///< replay decode steps from a recorded graph; by default, not on AMD chips
  bool overlap = true;                     ///< start a kernel before its predecessor ends, on chips that can
  MatrixUse matrix = MatrixUse::integers;  ///< `off`, `auto` or `on`
  /// Hand misses to the host by waiting for the queue, not through mapped flags; by default, on AMD chips.
  std::optional<bool> events;
  /// Let an expert cache copy what it gives up to a store that lacks it; by default, not on AMD chips.
  std::optional<bool> writeback;
  Pinning pinning = Pinning::any;
  bool lookahead = true;  ///< guess each next layer's misses, and fetch them while the link is idle
  bool lend = true;       ///< let an expert cache use the memory of prompts while none runs
  bool tuned = true;      ///< use the kernels of kernels/cuda_arguments.h, not their portable twins

  std::shared_ptr<Tuning> tuning;  ///< null for the default launches; no key sets it
};

inline constexpr auto kPolicyKeys = std::to_array<std::string_view>(
    {"graph", "handoff", "lend", "lookahead", "matrix", "overlap", "pin", "tuned", "writeback"});

/// Parses `key=value,…`. An unknown key or value is an error.
Policy parse_policy(std::string_view text);

}  // namespace terrace::gpu
