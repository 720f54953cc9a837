#include "backend/gpu/kernels/eager_product.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_eager_kernels() { return compile(kernels::EagerKernels{}); }

}  // namespace terrace::gpu
