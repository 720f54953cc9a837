#pragma once

// What kernels that go on working with a `TileSums` need to know of it.

#include "backend/gpu/lanes/lanes.h"

namespace terrace::gpu::lanes {

/// A lane holds `kCount` rows, each of which it shares with the `kLanes` around it. Element i lies in its row `of(i)`,
/// `TileSums::column(0) + offset(i)` along. Each `kRun` elements are neighbours.
struct HeldRows {
#if defined(TERRACE_WMMA) && defined(TERRACE_FLOAT_MATRICES)
  static constexpr int kCount = 8, kLanes = 16, kRun = 1;
  static TERRACE_DEVICE int of(int i) { return i; }
  static TERRACE_DEVICE int offset(int /*i*/) { return 0; }
  static TERRACE_DEVICE int row(int held) { return TileSums::row(held); }
#elif defined(TERRACE_AMD)
  static constexpr int kCount = 2, kLanes = 4, kRun = 2;
  static TERRACE_DEVICE int of(int i) { return i / 4; }
  static TERRACE_DEVICE int offset(int i) { return (i & 1) + (i & 2) * 4; }
  static TERRACE_DEVICE int row(int held) { return TileSums::row(4 * held); }
#else
  static constexpr int kCount = 2, kLanes = 4, kRun = 2;
  static TERRACE_DEVICE int of(int i) { return i / 2 % 2; }
  static TERRACE_DEVICE int offset(int i) { return (i & 1) + (i & 4) * 2; }
  static TERRACE_DEVICE int row(int held) { return TileSums::row(2 * held); }
#endif
};

/// Two f16, rounded to nearest and clamped to their range. NaN stays.
TERRACE_DEVICE uint32_t to_clamped_pair(float low, float high) {
#if defined(TERRACE_HOPPER) && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ > 1200
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  constexpr float kLargest = 65504;
  return to_f16_pair(least(greatest(low, -kLargest), +kLargest), least(greatest(high, -kLargest), +kLargest));
#endif
}

/// `multiply_add`, for unrolled runs of them. AMD's compiler would load all their operands first, into scratch memory.
TERRACE_DEVICE void multiply_now(TileSums& sums, const TileA& a, const TileB& b) {
  multiply_add(sums, a, b);
#ifdef __HIP__
  TERRACE_UNROLL
  for (float& sum : sums.at) asm volatile("" : "+v"(sum)::"memory");
  __builtin_amdgcn_sched_barrier(0);
#endif
}

/// A team's own shared memory for one tile of f16.
struct alignas(16) TileScratch {
  uint16_t at[16][24];
};

/// By a whole team.
TERRACE_DEVICE void spread(const TileSums& sums, TileScratch& scratch, bool transposed = false) {
  team_sync();
  TERRACE_UNROLL
  for (int i = 0; i < TileSums::kCount; ++i) {
    const int row = TileSums::row(i), column = TileSums::column(i);
    scratch.at[transposed ? column : row][transposed ? row : column] =
        static_cast<uint16_t>(to_clamped_pair(sums.at[i], 0));
  }
  team_sync();
}

/// By a whole team. On NVIDIA chips each lane already holds its part of the operand.
TERRACE_DEVICE TileA to_tile_a(const TileSums& sums, [[maybe_unused]] TileScratch* scratch) {
#ifdef __CUDACC__
  return {{to_clamped_pair(sums.at[0], sums.at[1]), to_clamped_pair(sums.at[2], sums.at[3]),
           to_clamped_pair(sums.at[4], sums.at[5]), to_clamped_pair(sums.at[6], sums.at[7])}};
#else
  spread(sums, *scratch);
  return load_tile_a([&](int line, int half) { return &scratch->at[line][8 * half]; });
#endif
}

}  // namespace terrace::gpu::lanes
