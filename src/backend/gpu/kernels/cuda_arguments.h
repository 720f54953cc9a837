#pragma once

// What the kernels that only CUDA builds have take. Each has a portable twin that it was measured against.

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

/// A decode kernel compiled for one row and one crew, which about halves the instructions that a step waits for. Its
/// source and its results are those of `Task`.
template <class Task, int kStrands, int kMembers, int kDepth, bool kOnlyBf16 = false>
struct Fixed {
  static constexpr Crew kCrew{kStrands, kMembers, kDepth};
  static constexpr bool kBf16 = kOnlyBf16;
  static constexpr std::array<char, 4> kSuffix{'_', 'a' + kMembers, 'a' + kDepth, kBf16 ? 'b' : 'q'};
  static constexpr auto kNameText = joined(Task::kName, {kSuffix.data(), kSuffix.size()});
  static constexpr const char* kName = kNameText.data();
  static constexpr int kMaxTeams = kBf16 ? 32 : Task::kMaxTeams, kResidentBlocks = 1;
  Task task;
};

/// The crews that Flash-Next's shapes get.
using FixedKernels = List<Fixed<HyperDown, 1, 20, 1, true>, Fixed<HyperUp, 4, 5, 1, true>,
                          Fixed<DecodeProduct, 1, 10, 1, true>, Fixed<DecodeProduct, 1, 5, 8>,
                          Fixed<DecodeProduct, 1, 24, 2>, Fixed<ExpertsUp, 2, 5, 4>, Fixed<ExpertsDown, 11, 2, 3>>;

}  // namespace terrace::gpu::kernels
