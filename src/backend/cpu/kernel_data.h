#pragma once

// Which kernels this processor runs, and the forms in which they want a type's codebook and inputs.

#include <string_view>
#include <vector>

#include "backend/cpu/kernels.h"

namespace terrace::cpu {

struct InstructionSet {
  std::string_view name;
  const Kernels* kernels;
};

/// Fastest first.
std::vector<InstructionSet> usable_sets();

InputForm form_for(const Kernels& kernels, TensorType type);

/// Null for a type without one.
const Codebook* kernel_codebook(TensorType type);

}  // namespace terrace::cpu
