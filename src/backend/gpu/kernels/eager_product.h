#pragma once

#include "backend/gpu/kernels/cuda_arguments.h"
#include "backend/gpu/kernels/decode_products.h"

namespace terrace::gpu::kernels {

/// Like `AnyShape`, with constants that the compiler folds.
template <int kMembers, int kDepth>
struct EagerShape {
  static constexpr bool kUnpackFirst = true, kOneRow = kMembers > 0;

  TERRACE_DEVICE decltype(auto) crew(const Crew& planned) const {
    if constexpr (kOneRow) {
      return Crew{1, kMembers, kDepth, 1, 1, planned.codebook_bytes, planned.cell_bytes};
    } else {
      return planned;
    }
  }
};

template <int kMembers, int kDepth>
TERRACE_DEVICE void run(const Eager<kMembers, kDepth>& eager, std::byte* shared) {
  run(eager.task, shared, EagerShape<kMembers, kDepth>{});
}

}  // namespace terrace::gpu::kernels
