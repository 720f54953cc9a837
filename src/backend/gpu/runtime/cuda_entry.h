#pragma once

// Makes a CUDA kernel of a `run` function.

#include <algorithm>

#include "backend/gpu/kernels/arguments.h"
#include "backend/gpu/lanes/lanes.h"
#include "backend/gpu/runtime/runtime.h"

namespace terrace::gpu {

/// The teams that a multiprocessor holds.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
inline constexpr int kResidentTeams = 64;
#elif __CUDA_ARCH__ > 800
inline constexpr int kResidentTeams = 48;
#else
inline constexpr int kResidentTeams = 32;
#endif

template <class Arguments>
inline constexpr int kResidentBlocks = std::min(+Arguments::kResidentBlocks, kResidentTeams / Arguments::kMaxTeams);

template <class Arguments>
TERRACE_DEVICE void enter(const Arguments& arguments, unsigned long long* ended) {
  extern __shared__ __align__(1024) std::byte shared[];
  if constexpr (!requires { Arguments::kReleasesLate; }) lanes::release_next();
  run(arguments, shared);
  if (ended != nullptr && threadIdx.x == 0) {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    atomicMax(ended, now);
  }
}

template <class Arguments>
__global__ void __launch_bounds__(32 * Arguments::kMaxTeams, kResidentBlocks<Arguments>)
    entry(const __grid_constant__ Arguments arguments, unsigned long long* ended) {
  enter(arguments, ended);
}

template <class... Arguments>
std::vector<CompiledKernel> compile(kernels::List<Arguments...> /*list*/) {
  return {{Arguments::kName, reinterpret_cast<const void*>(entry<Arguments>)}...};
}

// Each has a file of its own, so that they compile side by side.
std::vector<CompiledKernel> cuda_dense_kernels();
std::vector<CompiledKernel> cuda_eager_kernels();
std::vector<CompiledKernel> cuda_held_kernels();
std::vector<CompiledKernel> cuda_prompt_kernels();
std::vector<CompiledKernel> cuda_tier_kernels();
std::vector<CompiledKernel> cuda_wide_attention();
std::vector<CompiledKernel> cuda_wide_kernels();

}  // namespace terrace::gpu
