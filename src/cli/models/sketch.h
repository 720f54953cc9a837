#pragma once

// A model's file, told in a few numbers: enough to write its header, and so to plan its memory with no network.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "format/stand_in.h"
#include "format/tensor_type.h"

namespace terrace::cli {

/// What is left at 0, a model does not have.
struct Dimensions {
  std::string_view architecture;
  int vocabulary, context, layers, width;
  int heads, kv_heads, head_size;
  int inner = 0;        ///< of a dense feed-forward, or of one expert
  int delta_heads = 0;  ///< DeltaNet's value heads
  int experts = 0, experts_used = 0;
  bool ties_head = false;
};

/// The types of the matrices whose names, without layer and `.weight`, match a shell pattern.
struct TypeRule {
  struct Share {
    TensorType type;
    int layers = 0;  ///< the last share has all that are left
  };

  const char* pattern;
  std::vector<Share> shares;
};

struct Sketch {
  enum class Holds { trunk, trunk_and_draft_head, draft_head };

  Dimensions dimensions;
  std::vector<TypeRule> types;  ///< the first rule that matches counts
  Holds holds = Holds::trunk;
};

/// Adds a GGUF without a tokenizer, and returns its path.
std::filesystem::path add_sketch(StandIn& stand_in, const std::string& name, const Sketch& sketch);

}  // namespace terrace::cli
