#include "backend/gpu/kernels/all.h"
#include "backend/gpu/kernels/all_prompt.h"
#include "backend/gpu/kernels/tiers.h"
#include "backend/gpu/runtime/hip_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> hip_kernels() {
  return compile(kernels::All{} + kernels::AllPrompt{} + kernels::TierKernels{});
}

}  // namespace terrace::gpu
