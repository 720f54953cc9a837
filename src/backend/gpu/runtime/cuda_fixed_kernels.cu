#include "backend/gpu/kernels/fixed_decode.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_fixed_kernels() { return compile(kernels::FixedKernels{}); }

}  // namespace terrace::gpu
