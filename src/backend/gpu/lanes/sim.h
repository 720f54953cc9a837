#pragma once

// A simulated chip: the functions of cuda.h and cuda_tiles.h for lanes that are fibers. Included by lanes.h.

#include <atomic>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backend/gpu/lanes/fibers.h"
#include "backend/gpu/lanes/sim_vectors.h"

#define TERRACE_DEVICE inline

namespace terrace::gpu::lanes {

inline int thread() { return fibers::place().thread; }
inline int threads() { return fibers::place().threads; }
inline int block_x() { return fibers::place().x; }
inline int block_y() { return fibers::place().y; }
inline int block_z() { return fibers::place().z; }
inline int blocks_x() { return fibers::place().blocks_x; }

inline void block_sync() { fibers::meet_block(); }
inline void team_sync() { fibers::meet_team(0); }
inline void release_next() {}
inline void await_inputs() { fibers::note_await(); }

template <class T>
T from_lane(T value, int source) {
  return __builtin_bit_cast(T, fibers::meet_team(__builtin_bit_cast(uint32_t, value))[source]);
}

template <class T>
T exchange(T value, int mask) {
  return from_lane(value, (thread() & 31) ^ mask);
}

inline uint32_t team_max(uint32_t value) {
  const uint32_t* all = fibers::meet_team(value);
  for (int i = 0; i < 32; ++i) value = all[i] > value ? all[i] : value;
  return value;
}

inline int count_up(int* counter) { return std::atomic_ref(*counter)++; }
inline int lowest_bit(uint32_t word) { return __builtin_ctz(word); }

inline int dot4(uint32_t a, uint32_t b, int sum) { return sum + vectors::dot_of_bytes(a, b); }

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t both = low | uint64_t{high} << 32;
  uint32_t picked = 0;
  for (int n = 0; n < 4; ++n) picked |= static_cast<uint32_t>(both >> 8 * bits(selector, 4 * n, 3) & 255) << 8 * n;
  return picked;
}

inline float from_f16(uint32_t word) { return fibers::widen_f16(word); }

inline uint32_t to_f16_pair(float low, float high) {
  return fibers::narrow_to_f16(low) | fibers::narrow_to_f16(high) << 16;
}

inline uint32_t f16_pair_subtract(uint32_t a, uint32_t b) {
  return to_f16_pair(from_f16(a) - from_f16(b), from_f16(a >> 16) - from_f16(b >> 16));
}

inline uint32_t f16_pair_fma(uint32_t a, uint32_t b, uint32_t c) {
  return to_f16_pair(from_f16(a) * from_f16(b) + from_f16(c),
                     from_f16(a >> 16) * from_f16(b >> 16) + from_f16(c >> 16));
}

inline float fast_exp(float x) { return std::exp(x); }
inline float fast_divide(float a, float b) { return a / b; }
inline float inverse_sqrt(float x) { return 1 / std::sqrt(x); }
inline float square_root(float x) { return std::sqrt(x); }
inline float log_one_plus(float x) { return std::log1p(x); }

inline void sin_cos_pi(float x, float& sine, float& cosine) {
  sine = static_cast<float>(std::sin(std::numbers::pi * x));
  cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}

template <class T>
T load_constant(const void* address) {
  fibers::check_alignment(address, sizeof(T));
  return *static_cast<const T*>(address);
}

template <class T>
T load_passing(const void* address) {
  return load_constant<T>(address);
}

inline const std::byte* opaque(const std::byte* address) { return address; }

inline void prefetch(const std::byte* address, int bytes) { fibers::check_alignment(address + bytes, 16); }

inline void start_copy(void* to, const void* from, bool wanted = true) {
  fibers::queue_copy(to, wanted ? from : nullptr);
}

inline void finish_copies() { fibers::finish_copies(); }

struct TileSums {
  static constexpr int kCount = 8;
  float at[kCount];

  static int row(int i) { return (thread() & 31) / 4 + (i & 2) * 4; }
  static int column(int i) { return (thread() & 3) * 2 + (i & 1) + (i & 4) * 2; }
};

/// Each lane keeps the whole rows and columns that its sums need, so a product needs no other lane.
struct TileA {
  vectors::Eight rows[2][2];
};

struct TileB {
  vectors::Eight columns[4][2];
};

template <class At>
TERRACE_INLINE TileA load_tile_a(At at) {
  TileA tile;
  TERRACE_UNROLL_HOT
  for (int i = 0; i < 4; ++i) tile.rows[i / 2][i % 2] = vectors::widen(at(TileSums::row(i & 2), i % 2));
  return tile;
}

/// `eight(column, half)` gives eight values along the summed axis.
template <class Eight>
TERRACE_INLINE TileB gather_tile_b(Eight eight) {
  TileB tile;
  for (int c = 0; c < 4; ++c) {
    const int column = TileSums::column(c % 2 + c / 2 * 4);
    TERRACE_UNROLL_HOT
    for (int half = 0; half < 2; ++half) tile.columns[c][half] = eight(column, half);
  }
  return tile;
}

template <class At>
TileB load_tile_b(At at) {
  return gather_tile_b([&](int column, int half) { return vectors::widen(at(column, half)); });
}

template <class At>
TileB load_tile_b_across(At at) {
  using Halves = uint16_t __attribute__((vector_size(16)));
  return gather_tile_b([&](int column, int half) {
    Halves halves;
    TERRACE_UNROLL_HOT
    for (int k = 0; k < 8; ++k) {
      const void* eight = at(8 * half + k, column / 8);
      halves[k] = static_cast<const uint16_t*>(eight)[column % 8];
    }
    return vectors::widen(&halves);
  });
}

inline void multiply_add(TileSums& sums, const TileA& a, const TileB& b) {
  const vectors::Eight products = vectors::sum_each([&](int i) {
    const vectors::Eight *row = a.rows[i / 2 % 2], *column = b.columns[i % 2 + i / 4 * 2];
    return row[0] * column[0] + row[1] * column[1];
  });
  for (int i = 0; i < TileSums::kCount; ++i) sums.at[i] += products[i];
}

}  // namespace terrace::gpu::lanes
