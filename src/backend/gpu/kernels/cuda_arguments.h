#pragma once

// What the kernels that only CUDA builds have take. Each has a portable twin that it was measured against.

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

/// A `DecodeProduct` that has a span unpacked before it waits. With `kMembers` it is compiled for one row and one crew,
/// which about halves the instructions that a step waits for. Its source and its results are those of its twin.
template <int kMembers = 0, int kDepth = 0>
struct Eager : DecodeProductBounds {
  static constexpr std::array<char, 3> kSuffix{'_', 'a' + kMembers, 'a' + kDepth};
  static constexpr auto kNameText = joined(DecodeProduct::kName, {kSuffix.data(), kSuffix.size()});
  static constexpr const char* kName = kNameText.data();
  DecodeProduct task;

  static constexpr bool suits(const Crew& crew) {
    return kMembers == 0 || (crew.members == kMembers && crew.depth == kDepth && crew.rows == 1 && crew.rounds == 1);
  }
};

/// The crews of Flash-Next's projections, and then any crew.
using EagerKernels = List<Eager<5, 8>, Eager<24, 2>, Eager<>>;

}  // namespace terrace::gpu::kernels
