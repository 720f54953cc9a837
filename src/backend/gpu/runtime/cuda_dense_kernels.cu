#include <cuda.h>

#include <cstring>

#include "backend/gpu/kernels/dense_product.h"
#include "backend/gpu/runtime/cuda_entry.h"

#ifdef TERRACE_WIDE_TILES
#define TERRACE_IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define TERRACE_IN_PAIRS
#endif

namespace terrace::gpu {
namespace {

using kernels::DenseProduct;

__global__ void TERRACE_IN_PAIRS __launch_bounds__(32 * DenseProduct::kMaxTeams, 1)
    dense_entry(const __grid_constant__ DenseProduct arguments, unsigned long long* ended) {
  enter(arguments, ended);
}

/// The program is not linked with the driver.
decltype(cuTensorMapEncodeTiled)* find_map_encoder() {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
  return reinterpret_cast<decltype(cuTensorMapEncodeTiled)*>(function);
}

}  // namespace

std::vector<CompiledKernel> cuda_dense_kernels() {
  return {{DenseProduct::kName, reinterpret_cast<const void*>(dense_entry)}};
}

bool cuda_map_array(const ArrayLayout& layout, ArrayMap& map) {
  static const auto encode = find_map_encoder();
  constexpr int kAxes = ArrayLayout::kMostAxes;
  cuuint64_t sizes[kAxes], strides[kAxes];
  cuuint32_t box[kAxes], steps[kAxes];
  for (int i = 0; i < layout.rank; ++i) {
    sizes[i] = layout.axes[i].size;
    strides[i] = layout.axes[i].stride_bytes;
    box[i] = layout.axes[i].box;
    steps[i] = 1;
  }
  CUtensorMap encoded{};
  const bool made = encode != nullptr &&
                    encode(&encoded, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, layout.rank, const_cast<void*>(layout.start),
                           sizes, strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                           layout.permuted ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
  static_assert(sizeof encoded == sizeof map);
  std::memcpy(&map, &encoded, sizeof map);
  return made;
}

}  // namespace terrace::gpu
