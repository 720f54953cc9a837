#pragma once

// How a running kernel signals the host through mapped memory, and another running kernel through device memory.

#include "backend/gpu/lanes/lanes.h"

#if !defined(__CUDACC__) && !defined(__HIP__)
#include <chrono>
#include <thread>
#endif

namespace terrace::gpu::lanes {

#ifdef __CUDACC__

/// Whoever sees `value` also sees what this block wrote before its last barrier.
template <class T>
TERRACE_DEVICE void post(T* flag, T value) {
  __threadfence_system();
  *const_cast<volatile T*>(flag) = value;
}

/// Reads a flag that the host sets. After a barrier, the block's `load_fresh` sees what the host wrote before it.
TERRACE_DEVICE uint32_t peek(const uint32_t* flag) {
  uint32_t value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

TERRACE_DEVICE Words4 load_fresh(const void* address) {
  Words4 value;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.at[0]), "=r"(value.at[1]), "=r"(value.at[2]), "=r"(value.at[3])
               : "l"(address)
               : "memory");
  return value;
}

/// These two pass a word between kernels, and order nothing else. Unlike the others they leave the caches alone.
TERRACE_DEVICE void signal(uint32_t* flag, uint32_t value) { *const_cast<volatile uint32_t*>(flag) = value; }
TERRACE_DEVICE uint32_t glance(const uint32_t* flag) { return *const_cast<const volatile uint32_t*>(flag); }

/// Like `post` and `peek`, between kernels.
TERRACE_DEVICE void publish(uint64_t* word, uint64_t value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

TERRACE_DEVICE uint64_t receive(const uint64_t* word) {
  uint64_t value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

/// A `count_up` that publishes and receives.
TERRACE_DEVICE int count_in(int32_t* counter) {
  int before;
  asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
  return before;
}

TERRACE_DEVICE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}

#else

template <class T>
TERRACE_DEVICE void post(T* flag, T value) {
  __atomic_store_n(flag, value, __ATOMIC_RELEASE);
}

TERRACE_DEVICE uint32_t peek(const uint32_t* flag) { return __atomic_load_n(flag, __ATOMIC_ACQUIRE); }
TERRACE_DEVICE Words4 load_fresh(const void* address) { return load<Words4>(address); }
TERRACE_DEVICE void signal(uint32_t* flag, uint32_t value) { __atomic_store_n(flag, value, __ATOMIC_RELAXED); }
TERRACE_DEVICE uint32_t glance(const uint32_t* flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }
TERRACE_DEVICE void publish(uint64_t* word, uint64_t value) { post(word, value); }
TERRACE_DEVICE uint64_t receive(const uint64_t* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
TERRACE_DEVICE int count_in(int32_t* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL); }

TERRACE_DEVICE uint64_t nanoseconds() {
#ifdef __HIP__
  return amdgcn::nanoseconds();
#else
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
}

#endif

/// By one thread of each of so many blocks, after a barrier. The last one sees what all wrote, and zeroes the counter.
TERRACE_DEVICE bool is_last_of(int blocks, int32_t* counter) {
  const bool last = count_in(counter) == blocks - 1;
  if (last) *counter = 0;
  return last;
}

/// The time, for the deadline of a loop that polls.
TERRACE_DEVICE uint64_t poll_clock() {
#if !defined(__CUDACC__) && !defined(__HIP__)
  std::this_thread::yield();  // the host's side may need this core
#endif
  return nanoseconds();
}

}  // namespace terrace::gpu::lanes
