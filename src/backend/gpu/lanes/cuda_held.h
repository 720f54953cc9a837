#pragma once

// What the held kernels (kernels/held_arguments.h) need of NVIDIA chips from Ampere on. Included by lanes.h.

#include "backend/gpu/lanes/cuda_tiles.h"

namespace terrace::gpu::lanes {

/// The value, which the compiler must take for a new one.
TERRACE_DEVICE int anew(int value) {
  asm volatile("mov.b32 %0, %0;" : "+r"(value));
  return value;
}

/// `(word & mask) ^ flip` in one instruction. Left to itself, the compiler moves the flip to one of its own.
TERRACE_DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flip));
  return word;
}

/// A team's copies of weights into shared memory, one at a time. Its functions are collective.
///
/// Hopper's copy engine leaves the path of ordinary loads free for the kernel that still runs beside this one.
class BulkCopier {
 public:
  static constexpr int kSharedBytes = 16;

#if __CUDA_ARCH__ == 900
  TERRACE_DEVICE explicit BulkCopier(std::byte* shared) : barrier_(shared_address(shared)) {
    if ((threadIdx.x & 31) == 0) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier_) : "memory");
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
  }

  /// Addresses and `bytes`, which is positive, are multiples of 16.
  TERRACE_DEVICE void start(std::byte* to, const std::byte* from, int bytes) {
    parity_ ^= 1;
    team_sync();
    if ((threadIdx.x & 31) == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier_), "r"(bytes) : "memory");
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], "
          "%4;" ::"r"(shared_address(to)),
          "l"(from), "r"(bytes), "r"(barrier_), "l"(passing_policy())
          : "memory");
    }
    team_sync();
  }

  /// Waits for the last copy, of which there is one. It must be called before the block ends.
  TERRACE_DEVICE void finish() const {
    uint32_t arrived = 0;
    while (arrived == 0) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(arrived)
                   : "r"(barrier_), "r"(parity_)
                   : "memory");
    }
    team_sync();
  }

 private:
  uint32_t barrier_, parity_ = 1;
#else
  TERRACE_DEVICE explicit BulkCopier(std::byte* /*shared*/) {}

  TERRACE_DEVICE void start(std::byte* to, const std::byte* from, int bytes) {
    team_sync();
    for (int at = 16 * (threadIdx.x & 31); at < bytes; at += 16 * 32) start_copy(to + at, from + at);
  }

  TERRACE_DEVICE void finish() const {
    finish_copies();
    team_sync();
  }
#endif
};

/// Two bf16, rounded to nearest.
TERRACE_DEVICE uint32_t to_bf16_pair(float low, float high) {
  uint32_t pair = 0;
#ifdef TERRACE_AMPERE
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#endif
  return pair;
}

// 16x8x16 products of bf16 with fp32 sums. Operands are read as in cuda_tiles.h.

using NarrowA = TileA;

struct NarrowB {
  uint32_t at[2];
};

/// Element i is in row lane / 4 + i / 2 * 8, and column lane % 4 * 2 + i % 2.
struct NarrowSums {
  float at[4];
};

template <class At>
TERRACE_DEVICE NarrowA load_narrow_a(At at) {
  return load_tile_a(at);
}

template <class At>
TERRACE_DEVICE NarrowB load_narrow_b(At at) {
  NarrowB tile;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(tile.at[0]), "=r"(tile.at[1])
               : "r"(shared_address(at(threadIdx.x & 7, threadIdx.x >> 3 & 1)))
               : "memory");
  return tile;
}

TERRACE_DEVICE void multiply_add(NarrowSums& sums, const NarrowA& a, const NarrowB& b) {
#ifdef TERRACE_AMPERE
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums.at[0]), "+f"(sums.at[1]), "+f"(sums.at[2]), "+f"(sums.at[3])
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[0]), "r"(b.at[1]));
#endif
}

}  // namespace terrace::gpu::lanes
