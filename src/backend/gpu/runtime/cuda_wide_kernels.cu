#include "backend/gpu/kernels/wide_products.h"
#include "backend/gpu/runtime/cuda_entry.h"

namespace terrace::gpu {
namespace {

#ifdef TERRACE_WIDE_TILES
__device__ bool has_wide_tiles = true;
#else
__device__ bool has_wide_tiles = false;
#endif

}  // namespace

std::vector<CompiledKernel> cuda_wide_kernels() { return compile(kernels::WideKernels{}); }

bool cuda_has_wide_tiles() {
  bool found = false;
  return cudaMemcpyFromSymbol(&found, has_wide_tiles, sizeof found) == cudaSuccess && found;
}

}  // namespace terrace::gpu
