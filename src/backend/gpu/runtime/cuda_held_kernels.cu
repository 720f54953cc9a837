#include "backend/gpu/kernels/held_attention.h"
#include "backend/gpu/kernels/held_bf16.h"
#include "backend/gpu/kernels/held_experts.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_held_kernels() { return compile(kernels::HeldKernels{}); }

}  // namespace terrace::gpu
