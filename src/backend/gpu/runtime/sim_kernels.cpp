// Compiled once for each simulated chip, with `lanes` and `kernels` renamed to keep the builds apart.

#include "backend/gpu/kernels/all.h"
#include "backend/gpu/kernels/all_prompt.h"
#include "backend/gpu/kernels/tiers.h"
#include "backend/gpu/runtime/runtime.h"

#ifdef TERRACE_AMD
#include "backend/gpu/kernels/amd_limits.h"
#else
#include "backend/gpu/kernels/held_attention.h"
#include "backend/gpu/kernels/held_bf16.h"
#include "backend/gpu/kernels/held_experts.h"
#endif

namespace terrace::gpu::kernels {
namespace {

template <class Arguments>
void entry(const void* arguments, std::byte* shared) {
#ifdef TERRACE_AMD
  if (teams() > kTeamLimit<Arguments>) fibers::report("the block has more teams than the kernel is compiled for");
#endif
  run(*static_cast<const Arguments*>(arguments), shared);
}

template <class... Arguments>
std::vector<CompiledKernel> compile(List<Arguments...> /*list*/) {
  return {{Arguments::kName, reinterpret_cast<const void*>(entry<Arguments>)}...};
}

}  // namespace

#ifdef TERRACE_FLOAT_MATRICES
std::vector<CompiledKernel> simulated() { return compile(Tiled{}); }
#elif defined(TERRACE_AMD)
std::vector<CompiledKernel> simulated() { return compile(All{} + AllPrompt{} + TierKernels{}); }
#else
std::vector<CompiledKernel> simulated() { return compile(All{} + AllPrompt{} + TierKernels{} + HeldKernels{}); }
#endif

}  // namespace terrace::gpu::kernels
