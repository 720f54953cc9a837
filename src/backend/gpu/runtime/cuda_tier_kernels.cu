#include "backend/gpu/kernels/tiers.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_tier_kernels() { return compile(kernels::TierKernels{}); }

}  // namespace terrace::gpu
