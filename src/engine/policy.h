#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/draft_choice.h"

namespace terrace {

/// `--policy`, sorted by who acts on each key.
struct EnginePolicy {
  std::string host;  ///< the instruction set that computes a GPU's missed experts; empty for the fastest
  std::string gpu;   ///< the keys that `gpu::parse_policy` takes

  bool uses_table = true;  ///< whether the commands read the table of `terrace tune`

  std::optional<bool> prefetch;  ///< whether decode steps read experts from disk on a guess; by default, if that pays
  bool uses_ring = true;         ///< whether experts are read from disk by io_uring, where the system allows it

  model::DraftHeadChoice draft_head;  ///< how to run one, and not where it is
  bool stops_early = true;            ///< whether the head stops guessing where it is unsure
  bool suffixes = true;               ///< whether guesses may come from a request's own text
};

/// Parses `key=value,…`. An unknown key or value is an error.
EnginePolicy parse_engine_policy(std::string_view text);

/// Fails unless some processor has an instruction set of this name.
void check_instruction_set(std::string_view name);

}  // namespace terrace
