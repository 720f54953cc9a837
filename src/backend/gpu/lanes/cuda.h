#pragma once

// NVIDIA chips from Turing on. Included by lanes.h.

#define TERRACE_DEVICE __device__ __forceinline__

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define TERRACE_AMPERE 1
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define TERRACE_HOPPER 1
#endif

namespace terrace::gpu::lanes {

TERRACE_DEVICE int thread() { return threadIdx.x; }
TERRACE_DEVICE int threads() { return blockDim.x; }
TERRACE_DEVICE int block_x() { return blockIdx.x; }
TERRACE_DEVICE int block_y() { return blockIdx.y; }
TERRACE_DEVICE int block_z() { return blockIdx.z; }
TERRACE_DEVICE int blocks_x() { return gridDim.x; }

TERRACE_DEVICE void block_sync() { __syncthreads(); }
TERRACE_DEVICE void team_sync() { __syncwarp(); }

/// Lets the next kernel start. It may read only what no kernel of this step writes until it calls `await_inputs`.
TERRACE_DEVICE void release_next() {
#ifdef TERRACE_HOPPER
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits for all earlier kernels. Every block calls it before it writes or ends, which keeps that order transitive.
TERRACE_DEVICE void await_inputs() {
#ifdef TERRACE_HOPPER
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The value of the lane whose number differs in the bits of `mask`.
template <class T>
TERRACE_DEVICE T exchange(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}

template <class T>
TERRACE_DEVICE T from_lane(T value, int source) {
  return __shfl_sync(~0U, value, source);
}

TERRACE_DEVICE uint32_t team_max(uint32_t value) {
#ifdef TERRACE_AMPERE
  return __reduce_max_sync(~0U, value);
#else
  for (int distance = 16; distance > 0; distance /= 2) value = max(value, exchange(value, distance));
  return value;
#endif
}

/// Adds one and returns the old value.
TERRACE_DEVICE int count_up(int* counter) { return atomicAdd(counter, 1); }

/// The number of the lowest set bit, of which there is one.
TERRACE_DEVICE int lowest_bit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }

/// `sum` plus the dot product of four signed bytes.
TERRACE_DEVICE int dot4(uint32_t a, uint32_t b, int sum) {
  return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
}

/// Byte n is the byte of (low, high) that nibble n of `selector`, which is below 8, numbers.
TERRACE_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

/// The f16 in the low half of `word`.
TERRACE_DEVICE float from_f16(uint32_t word) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(word)));
  return value;
}

/// Two f16, rounded to nearest.
TERRACE_DEVICE uint32_t to_f16_pair(float low, float high) {
  uint32_t pair;
#ifdef TERRACE_AMPERE
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(low), "f"(high));
#endif
  return pair;
}

TERRACE_DEVICE uint32_t f16_pair_subtract(uint32_t a, uint32_t b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

TERRACE_DEVICE uint32_t f16_pair_fma(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

/// These three are within a few ulp, and the same for the same input on one chip. They take subnormal numbers for zero.
TERRACE_DEVICE float fast_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0x1.715476p0F));
  return x;
}

TERRACE_DEVICE float fast_divide(float a, float b) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
  return a * b;
}

TERRACE_DEVICE float inverse_sqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TERRACE_DEVICE float square_root(float x) { return sqrtf(x); }
TERRACE_DEVICE float log_one_plus(float x) { return log1pf(x); }
TERRACE_DEVICE void sin_cos_pi(float x, float& sine, float& cosine) { sincospif(x, &sine, &cosine); }

/// Reads 2, 4 or 16 bytes of device memory that no kernel of this step writes.
template <class T>
TERRACE_DEVICE T load_constant(const void* address) {
  T value;
  if constexpr (sizeof(T) == 16) {
    asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(value.at[0]), "=r"(value.at[1]), "=r"(value.at[2]), "=r"(value.at[3])
        : "l"(address));
  } else if constexpr (sizeof(T) == 4) {
    asm("ld.global.nc.u32 %0, [%1];" : "=r"(value) : "l"(address));
  } else {
    asm("ld.global.nc.u16 %0, [%1];" : "=h"(value) : "l"(address));
  }
  return value;
}

#ifdef TERRACE_AMPERE
/// Weights that a step reads once must not push code and activations out of the caches.
TERRACE_DEVICE uint64_t passing_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
#endif

/// Like `load_constant`, for such weights.
template <class T>
TERRACE_DEVICE T load_passing(const void* address) {
#ifdef TERRACE_AMPERE
  const uint64_t policy = passing_policy();
  T value;
  if constexpr (sizeof(T) == 16) {
    asm("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(value.at[0]), "=r"(value.at[1]), "=r"(value.at[2]), "=r"(value.at[3])
        : "l"(address), "l"(policy));
  } else if constexpr (sizeof(T) == 4) {
    asm("ld.global.nc.L1::no_allocate.L2::cache_hint.u32 %0, [%1], %2;" : "=r"(value) : "l"(address), "l"(policy));
  } else {
    asm("ld.global.nc.L1::no_allocate.L2::cache_hint.u16 %0, [%1], %2;" : "=h"(value) : "l"(address), "l"(policy));
  }
  return value;
#else
  return load_constant<T>(address);
#endif
}

/// Hides where an address came from, so that constant offsets from it stay in the instructions that use them.
TERRACE_DEVICE const std::byte* opaque(const std::byte* address) {
  asm("" : "+l"(address));
  return address;
}

/// A hint, given by a whole team, that a range aligned to 16 bytes will be read soon.
TERRACE_DEVICE void prefetch(const std::byte* address, int bytes) {
#ifdef TERRACE_HOPPER
  if ((threadIdx.x & 31) == 0 && bytes > 0) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
  }
#else
  for (int at = (threadIdx.x & 31) * 64; at < bytes; at += 32 * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address + at));
  }
#endif
}

TERRACE_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 16 bytes to shared memory, or zeros if not `wanted`. They have arrived after `finish_copies`.
TERRACE_DEVICE void start_copy(void* to, const void* from, bool wanted = true) {
#ifdef TERRACE_AMPERE
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
#else
  *static_cast<Words4*>(to) = wanted ? *static_cast<const Words4*>(from) : Words4{};
#endif
}

/// Waits for this thread's copies.
TERRACE_DEVICE void finish_copies() {
#ifdef TERRACE_AMPERE
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace terrace::gpu::lanes
