#pragma once

// Models of hip_instructions.h for lanes that are fibers. Sums are IEEE here, which a card's dot2 and WMMA are not.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>

#include "backend/gpu/lanes/fibers.h"
#include "backend/gpu/lanes/sim_vectors.h"
#include "backend/gpu/lanes/wmma_model.h"

#define TERRACE_DEVICE inline

namespace terrace::gpu::lanes {

inline int thread() { return fibers::place().thread; }
inline int team() { return thread() >> 5; }
inline int threads() { return fibers::place().threads; }
inline int block_x() { return fibers::place().x; }
inline int block_y() { return fibers::place().y; }
inline int block_z() { return fibers::place().z; }
inline int blocks_x() { return fibers::place().blocks_x; }

inline void block_sync() { fibers::meet_block(); }
inline void wave_sync() { fibers::meet_wave(0); }
inline void team_sync() { fibers::meet_team(0); }
inline void await_inputs() { fibers::note_await(); }

inline int count_up(int* counter) { return std::atomic_ref(*counter)++; }

inline float square_root(float x) { return std::sqrt(x); }
inline float log_one_plus(float x) { return std::log1p(x); }

inline void sin_cos_pi(float x, float& sine, float& cosine) {
  sine = static_cast<float>(std::sin(std::numbers::pi * x));
  cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}

inline uint32_t opaque(uint32_t word) { return word; }

template <class T>
T load_constant(const void* address) {
  fibers::check_alignment(address, sizeof(T));
  return *static_cast<const T*>(address);
}

namespace amdgcn {

inline int wave_lane() { return thread() & (fibers::place().wave_lanes - 1); }

/// What lane `source` of the wave brings.
TERRACE_INLINE uint32_t read_lane(int source, uint32_t value) {
  if ((source ^ wave_lane()) >= 32) fibers::report("a lane read from the other team, which may be masked off");
  return fibers::meet_team(value)[source & 31];
}

inline uint32_t ds_bpermute(int address, uint32_t value) {
  return read_lane(address >> 2 & (fibers::place().wave_lanes - 1), value);
}

template <int kPattern>
TERRACE_INLINE uint32_t ds_swizzle(uint32_t value) {
  static_assert(kPattern < 0x8000, "only the bit-mask mode is modelled");
  const uint32_t within = ((wave_lane() & bits(kPattern, 0, 5)) | bits(kPattern, 5, 5)) ^ bits(kPattern, 10, 5);
  return read_lane((wave_lane() & 32) | static_cast<int>(within), value);
}

template <int kControl>
TERRACE_INLINE uint32_t mov_dpp(uint32_t value) {
  constexpr bool kQuadPermute = kControl < 0x100;
#ifdef TERRACE_RDNA
  static_assert(kQuadPermute || kControl >> 4 == 0x16, "only quad_perm and row_xmask are modelled");
#else
  static_assert(kQuadPermute, "only quad_perm is modelled");
#endif
  const int lane = wave_lane();
  return read_lane(kQuadPermute ? (lane & ~3) | (kControl >> 2 * (lane & 3) & 3) : lane ^ (kControl & 15), value);
}

inline int readfirstlane(int value) { return static_cast<int>(fibers::meet_wave(value).front()); }

inline uint64_t ballot(bool vote) {
  uint64_t votes = 0;
  for (int lane = 0; const uint64_t brought : fibers::meet_wave(vote ? 1 : 0)) votes |= brought << lane++;
  return votes;
}

inline uint32_t perm(uint32_t high, uint32_t low, uint32_t selector) {
  const uint64_t both = low | uint64_t{high} << 32;
  const auto byte = [=](uint32_t n) -> uint32_t {
    if (n < 8) return both >> 8 * n & 255;
    if (n < 12) return (both >> (16 * (n - 8) + 15) & 1) * 255;
    return n == 12 ? 0 : 255;
  };
  return byte(selector & 255) | byte(bits(selector, 8, 8)) << 8 | byte(bits(selector, 16, 8)) << 16 |
         byte(selector >> 24) << 24;
}

/// These three take subnormal numbers for zero, and return none.
inline float flushed(float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }
inline float exp2(float x) { return flushed(std::exp2(x)); }
inline float rcp(float x) { return flushed(1 / flushed(x)); }
inline float rsq(float x) { return 1 / std::sqrt(flushed(x)); }

inline float cvt_f32_f16(uint32_t word) { return fibers::widen_f16(word); }
inline uint32_t cvt_f16_f32(float value) { return fibers::narrow_to_f16(value); }

inline uint32_t pk_fma_f16(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [=](int at) {
    return cvt_f16_f32(cvt_f32_f16(a >> at) * cvt_f32_f16(b >> at) + cvt_f32_f16(c >> at)) << at;
  };
  return half(0) | half(16);
}

inline uint32_t pk_add_f16(uint32_t a, uint32_t b) { return pk_fma_f16(a, 0x3c003c00, b); }

#ifdef TERRACE_DOT
inline float dot2_f32_f16(uint32_t a, uint32_t b, float sum) { return sum + vectors::dot_of_halves(a, b); }
inline int dot4_i32_i8(uint32_t a, uint32_t b, int sum) { return sum + vectors::dot_of_bytes(a, b); }
#endif

#ifdef TERRACE_WMMA
inline constexpr wmma::Family kFamily = kOperandValues == 16 ? wmma::Family::rdna3 : wmma::Family::rdna4;

inline void wmma_f16(const HalfOperand& a, const HalfOperand& b, Registers<float, 8>& sums) {
  wmma::execute(kFamily, wmma::Type::f16, {a.at, b.at, sums.at});
}

inline void wmma_bf16(const HalfOperand& a, const HalfOperand& b, Registers<float, 8>& sums) {
  wmma::execute(kFamily, wmma::Type::bf16, {a.at, b.at, sums.at});
}

inline void wmma_i8(const ByteOperand& a, const ByteOperand& b, Registers<int, 8>& sums) {
  wmma::execute(kFamily, wmma::Type::i8, {a.at, b.at, sums.at});
}
#endif

}  // namespace amdgcn
}  // namespace terrace::gpu::lanes
