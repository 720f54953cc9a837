#define TERRACE_FLOAT_MATRICES 1

#include "backend/gpu/kernels/all_prompt.h"
#include "backend/gpu/runtime/hip_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> hip_matrix_kernels() { return compile(kernels::Tiled{}); }

}  // namespace terrace::gpu
