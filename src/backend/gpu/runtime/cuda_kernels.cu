#include "backend/gpu/kernels/all.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {

std::vector<CompiledKernel> cuda_kernels() {
  std::vector<CompiledKernel> compiled = compile(kernels::All{});
  for (const auto& more : {cuda_dense_kernels(), cuda_eager_kernels(), cuda_held_kernels(), cuda_prompt_kernels(),
                           cuda_tier_kernels(), cuda_wide_attention(), cuda_wide_kernels()}) {
    compiled.insert(compiled.end(), more.begin(), more.end());
  }
  return compiled;
}

}  // namespace terrace::gpu
