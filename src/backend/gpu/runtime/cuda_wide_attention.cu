#include "backend/gpu/kernels/wide_attention.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_wide_attention() { return compile(kernels::WideAttentionKernels{}); }

}  // namespace terrace::gpu
