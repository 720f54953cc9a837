#pragma once

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/amd_arguments.h"
#include "base/error.h"

namespace terrace::gpu {

/// A strand's members, adjusted so that a wave of 64 takes two spans of one tile and has no idle half.
inline int in_whole_waves(const Chip& chip, int strands, int members) {
  if (chip.wave_lanes != 64) return members;
  const int most = kernels::kMostWave64Teams / strands;
  if (most == 0)
    fail("the {} takes up to {} experts a token, not {}", chip.name, kernels::kMostWave64Teams - 1, strands - 1);
  return std::min(round_up(members, 2), std::max(most & ~1, 1));
}

}  // namespace terrace::gpu
