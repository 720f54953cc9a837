#pragma once

// All that kernels may know of a chip. Each vendor's header defines the same functions; cuda.h documents them.
//
// A team is 32 consecutive threads of a block. Its collective functions must be called by all of its lanes.

#include <cstddef>
#include <cstdint>

#include "base/numbers.h"

/// A decode step runs most of its code once, from a cold instruction cache, where short code beats unrolled code.
#if defined(__CUDACC__) || defined(__clang__)
#define TERRACE_KEEP_LOOP _Pragma("unroll 1")
#else
#define TERRACE_KEEP_LOOP
#endif

/// A simulated kernel needs no constant indices, and compiles in a quarter of the time with its loops kept. Only the
/// few that take most of its time are unrolled there too.
#if !defined(__CUDACC__) && !defined(__HIP__)
#undef TERRACE_UNROLL
#define TERRACE_UNROLL
#define TERRACE_UNROLL_HOT _Pragma("GCC unroll 8")
#else
#define TERRACE_UNROLL_HOT TERRACE_UNROLL
#endif

namespace terrace::gpu::lanes {

struct alignas(16) Words4 {
  uint32_t at[4];
};

struct alignas(16) Floats4 {
  float at[4];
};

struct alignas(8) Words2 {
  uint32_t at[2];
};

}  // namespace terrace::gpu::lanes

#ifdef __CUDACC__
#include "backend/gpu/lanes/cuda.h"
#include "backend/gpu/lanes/cuda_held.h"
#include "backend/gpu/lanes/cuda_tiles.h"
#elif defined(__HIP__) || defined(TERRACE_SIMULATE_AMD)
#include "backend/gpu/lanes/hip.h"
#include "backend/gpu/lanes/hip_bytes.h"
#include "backend/gpu/lanes/hip_tiles.h"
#else
#include "backend/gpu/lanes/sim.h"
#include "backend/gpu/lanes/sim_held.h"
#endif

namespace terrace::gpu::lanes {

TERRACE_DEVICE int lane() { return thread() & 31; }
#ifndef TERRACE_AMD
TERRACE_DEVICE int team() { return thread() >> 5; }
#endif
TERRACE_DEVICE int teams() { return threads() >> 5; }

template <class T>
TERRACE_DEVICE T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TERRACE_DEVICE T greatest(T a, T b) {
  return a < b ? b : a;
}

/// Sums each aligned set of `kLanes` lanes in a fixed tree. Every lane gets its set's sum.
template <int kLanes = 32, class T>
TERRACE_DEVICE T sum(T value) {
  TERRACE_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) value += exchange(value, distance);
  return value;
}

template <int kLanes, class T>
TERRACE_DEVICE T maximum(T value) {
  TERRACE_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) value = greatest(value, exchange(value, distance));
  return value;
}

/// Sums over the block in a fixed order. `shared` holds a value for each team.
TERRACE_DEVICE float block_sum(float value, float* shared) {
  value = sum(value);
  block_sync();
  if (lane() == 0) shared[team()] = value;
  block_sync();
  return sum(lane() < teams() ? shared[lane()] : 0.0F);
}

/// The sum over the team's lanes up to and including this one.
TERRACE_DEVICE int sum_through(int value) {
  TERRACE_UNROLL
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = from_lane(value, (lane() - distance) & 31);
    if (lane() >= distance) value += earlier;
  }
  return value;
}

/// The sum of `value` over the block's earlier threads. `shared` holds a value for each team.
TERRACE_DEVICE int block_prefix(int value, int* shared) {
  const int through = sum_through(value);
  block_sync();
  if (lane() == 31) shared[team()] = through;
  block_sync();
  return sum(lane() < team() ? shared[lane()] : 0) + through - value;
}

/// An aligned access of a whole `T`.
template <class T>
TERRACE_DEVICE T load(const void* address) {
  return *static_cast<const T*>(address);
}

template <class T>
TERRACE_DEVICE void store(void* address, const T& value) {
  *static_cast<T*>(address) = value;
}

}  // namespace terrace::gpu::lanes
