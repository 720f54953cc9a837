#include "backend/gpu/kernels/all_prompt.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_prompt_kernels() { return compile(kernels::AllPrompt{}); }

}  // namespace terrace::gpu
