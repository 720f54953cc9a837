#pragma once

// Two blocks on Hopper that copy into each other's shared memory, with the copy engine's barriers.

#include "backend/gpu/lanes/cuda_wide_tiles.h"

#ifdef TERRACE_WIDE_TILES

namespace terrace::gpu::lanes {

/// Makes the barriers that were set up visible to both blocks and their copies. All threads of both call it.
TERRACE_DEVICE void pair_sync() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

/// One arrival for the whole team, at this barrier's place in each block.
TERRACE_DEVICE void arrive_in_both(Barrier barrier) {
  if (lane() >= 2) return;
  asm volatile(
      "{.reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far];}" ::"r"(
          barrier.address),
      "r"(lane())
      : "memory");
}

/// As `Barrier::wait`, but ends the kernel with an error after about ten seconds.
TERRACE_DEVICE void wait_or_fail(Barrier barrier, int parity) {
  const auto has_passed = [&] {
    uint32_t passed = 0;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(passed)
                 : "r"(barrier.address), "r"(parity)
                 : "memory");
    return passed != 0;
  };
  if (has_passed()) return;
  for (const int64_t deadline = clock64() + (int64_t{1} << 34); !has_passed();) {
    if (clock64() > deadline) __trap();
  }
}

/// Copies the box that starts at `fourth` and `fifth` along the last of a map's five axes.
TERRACE_DEVICE void start_box_copy(void* to, const void* map, int fourth, int fifth, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %2, %2, %3, %4}], "
      "[%5];" ::"r"(shared_address(to)),
      "l"(map), "r"(0), "r"(fourth), "r"(fifth), "r"(done.address)
      : "memory");
}

/// Copies a box of a map with two axes to the same place in both blocks, and tells `done` in each.
TERRACE_DEVICE void start_pair_copy(void* to, const void* map, int first, int second, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
      "l"(map), "r"(first), "r"(second), "r"(done.address), "h"(uint16_t{3})
      : "memory");
}

TERRACE_DEVICE void prefetch_map(const void* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

}  // namespace terrace::gpu::lanes
#endif
