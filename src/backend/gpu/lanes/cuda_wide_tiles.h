#pragma once

// Hopper's asynchronous matrix units, and the barriers that feed them.
//
// A squad is four consecutive teams, from a multiple of four. It multiplies 64 rows by `kColumns` columns over 16 f16,
// with fp32 sums. An operand in shared memory is lines of 64 values, aligned to 1024 bytes, whose 16-byte chunks are
// permuted by the line's number.

#include "backend/gpu/lanes/tile_sums.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TERRACE_WIDE_TILES 1

namespace terrace::gpu::lanes {

/// Known to be the same in all lanes, so that what follows from them stays in uniform registers.
TERRACE_DEVICE int squad() { return from_lane(team() / 4, 0); }
TERRACE_DEVICE int uniform_team() { return from_lane(team(), 0); }

/// By a whole team. True in one lane, and the compiler knows that it is only one.
TERRACE_DEVICE bool leads_team() {
  uint32_t leads;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(leads));
  return leads != 0;
}

/// `prefetch`, by one thread.
TERRACE_DEVICE void prefetch_alone(const std::byte* address, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

/// By a whole squad, which gives up registers or waits for more.
template <int kCount>
TERRACE_DEVICE void shed_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
TERRACE_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// Eight bytes of shared memory. A phase ends with the last of its arrivals, and of the bytes that it expects.
struct Barrier {
  uint32_t address;

  /// By one thread, before a `block_sync`.
  TERRACE_DEVICE void reset(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  /// One arrival for the whole team.
  TERRACE_DEVICE void arrive() const {
    team_sync();
    if (lane() == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// One arrival for this thread, once all that it gave to `start_copy` has landed.
  TERRACE_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  /// One arrival for this thread, which announces copies of so many bytes.
  TERRACE_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  /// Copies a multiple of 16 bytes to shared memory.
  TERRACE_DEVICE void bring(void* to, const void* from, int bytes) const {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(bytes), "r"(address)
                 : "memory");
  }

  /// Waits for the end of an even or an odd phase. The one before the first counts as odd.
  TERRACE_DEVICE void wait(uint32_t parity) const {
    asm volatile(
        "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Pins a value to this place: the compiler neither hoists what follows from it, nor computes it again later.
TERRACE_DEVICE int here(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
TERRACE_DEVICE const T* here(const T* address) {
  asm volatile("" : "+l"(address));
  return address;
}

/// `start_copy` to a `shared_address`, or nothing if not `wanted`. Constant offsets from that cost no instruction.
TERRACE_DEVICE void start_copy_if(bool wanted, uint32_t to, const void* from, bool zeros = false) {
  asm volatile(
      "{.reg .pred p, z; setp.ne.b32 p, %0, 0; setp.ne.b32 z, %3, 0; @p cp.async.cg.shared.global [%1], [%2], 16, "
      "z;}" ::"r"(+wanted),
      "r"(to), "l"(from), "r"(+zeros)
      : "memory");
}

/// Stores four or eight bytes to device memory, with no branch around the work that makes them.
TERRACE_DEVICE void store_if(bool wanted, void* address, uint32_t word) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.u32 [%1], %2;}" ::"r"(+wanted), "l"(address),
               "r"(word));
}

TERRACE_DEVICE void store_if(bool wanted, void* address, float2 pair) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3};}" ::"r"(+wanted), "l"(address),
               "f"(pair.x), "f"(pair.y));
}

/// `word & mask | bits` as one instruction, which the compiler does not find when two of them are constants.
TERRACE_DEVICE uint32_t mask_into(uint32_t word, uint32_t mask, uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

/// A lane's share of 128 columns of sums. Elements 8n to 8n+7 are the `TileSums` of its team's rows and columns 16n on.
struct WideSums {
  static constexpr int kCount = 64;
  float at[kCount];
};

/// Adding n moves it by 16n bytes. The units undo the permutation themselves. Only a product across lines needs the
/// distance from one panel of 64 values to the next.
TERRACE_DEVICE uint64_t describe_lines(const void* first, int panel_bytes = 16) {
  constexpr uint64_t kPermuted = uint64_t{1} << 62, kEightLinePitch = uint64_t{1024 / 16} << 32;
  return kPermuted | kEightLinePitch | panel_bytes / 16 << 16 | (shared_address(first) & 0x3ffff) >> 4;
}

/// Lets the matrix units see the writes to shared memory that this thread can see.
TERRACE_DEVICE void publish_lines() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// These two enclose a group of products.
TERRACE_DEVICE void begin_wide_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TERRACE_DEVICE void end_wide_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all groups but the latest `kPending`.
template <int kPending = 0>
TERRACE_DEVICE void finish_wide_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving work on these registers across this point.
TERRACE_DEVICE void settle(WideSums& sums) {
  TERRACE_UNROLL
  for (float& sum : sums.at) asm volatile("" : "+f"(sum)::"memory");
}

TERRACE_DEVICE void settle(TileA& tile) {
  TERRACE_UNROLL
  for (uint32_t& word : tile.at) asm volatile("" : "+r"(word)::"memory");
}

#define TERRACE_SUMS16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TERRACE_SUMS32 TERRACE_SUMS16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TERRACE_SUMS48 TERRACE_SUMS32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define TERRACE_SUMS64 TERRACE_SUMS48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define TERRACE_SUMS80 TERRACE_SUMS64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define TERRACE_SUMS96 TERRACE_SUMS80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define TERRACE_SUMS112 TERRACE_SUMS96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define TERRACE_SUMS128 TERRACE_SUMS112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define TERRACE_BIND4(s, i) "+f"(s.at[i]), "+f"(s.at[(i) + 1]), "+f"(s.at[(i) + 2]), "+f"(s.at[(i) + 3])
#define TERRACE_BIND16(s, i) \
  TERRACE_BIND4(s, i), TERRACE_BIND4(s, (i) + 4), TERRACE_BIND4(s, (i) + 8), TERRACE_BIND4(s, (i) + 12)
#define TERRACE_BIND(s) TERRACE_BIND16(s, 0), TERRACE_BIND16(s, 16), TERRACE_BIND16(s, 32), TERRACE_BIND16(s, 48)
#define TERRACE_PRODUCT(n, operands) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" TERRACE_SUMS##n "}, " operands ";"
#define TERRACE_UP_TO_128(form) form(16) form(32) form(48) form(64) form(80) form(96) form(112) form(128)

/// Both operands are described lines.
template <int kColumns>
TERRACE_DEVICE void start_wide_product(WideSums& sums, uint64_t rows, uint64_t columns) {
#define TERRACE_FORM(n)                                        \
  if constexpr (kColumns == n)                                 \
    asm volatile(TERRACE_PRODUCT(n, "%64, %65, 1, 1, 1, 0, 0") \
                 : TERRACE_BIND(sums)                          \
                 : "l"(rows), "l"(columns)                     \
                 : "memory");
  TERRACE_UP_TO_128(TERRACE_FORM)
#undef TERRACE_FORM
}

/// Each team brings its 16 rows in registers, which it must leave alone until the product has finished.
template <int kColumns>
TERRACE_DEVICE void start_wide_product(WideSums& sums, const TileA& rows, uint64_t columns) {
#define TERRACE_FORM(n)                                                                             \
  if constexpr (kColumns == n)                                                                      \
    asm volatile(TERRACE_PRODUCT(n, "{%64, %65, %66, %67}, %68, 1, 1, 1, 0")                        \
                 : TERRACE_BIND(sums)                                                               \
                 : "r"(rows.at[0]), "r"(rows.at[1]), "r"(rows.at[2]), "r"(rows.at[3]), "l"(columns) \
                 : "memory");
  TERRACE_UP_TO_128(TERRACE_FORM)
#undef TERRACE_FORM
}

/// Likewise for 128 columns, where a line is one step of the summed axis.
TERRACE_DEVICE void start_wide_product_across(WideSums& sums, const TileA& rows, uint64_t columns) {
  asm volatile(TERRACE_PRODUCT(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1")
               : TERRACE_BIND(sums)
               : "r"(rows.at[0]), "r"(rows.at[1]), "r"(rows.at[2]), "r"(rows.at[3]), "l"(columns)
               : "memory");
}

}  // namespace terrace::gpu::lanes
#endif
