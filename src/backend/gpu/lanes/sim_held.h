#pragma once

// The functions of cuda_held.h for lanes that are fibers. Included by lanes.h.

#include <array>

namespace terrace::gpu::lanes {

inline int anew(int value) { return value; }
inline uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flip) { return (word & mask) ^ flip; }

class BulkCopier {
 public:
  static constexpr int kSharedBytes = 16;

  explicit BulkCopier(std::byte* barrier) { fibers::check_alignment(barrier, 8); }
  BulkCopier(const BulkCopier&) = delete;
  BulkCopier& operator=(const BulkCopier&) = delete;

  ~BulkCopier() {
    if (bytes_ > 0) fibers::report("a block ended during a bulk copy");
  }

  void start(std::byte* to, const std::byte* from, int bytes) {
    if (bytes_ > 0 || bytes <= 0 || bytes % 16 != 0) fibers::report("a bulk copy is empty, ragged or not alone");
    fibers::check_alignment(to, 16);
    fibers::check_alignment(from, 16);
    to_ = to;
    from_ = from;
    bytes_ = bytes;
  }

  void finish() {
    if (to_ == nullptr) fibers::report("a wait for no bulk copy");
    team_sync();
    if (thread() % 32 == 0 && bytes_ > 0) std::memcpy(to_, from_, bytes_);
    bytes_ = 0;
    team_sync();
  }

 private:
  std::byte* to_ = nullptr;
  const std::byte* from_ = nullptr;
  int bytes_ = 0;
};

inline uint32_t to_bf16_pair(float low, float high) {
  const auto rounded = [](float x) {
    return std::isnan(x) ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

/// Each lane keeps the two rows and the two columns that its sums need.
struct NarrowA {
  std::array<float, 16> lines[2];
};

using NarrowB = NarrowA;

struct NarrowSums {
  float at[4];
};

template <class At>
std::array<float, 16> load_bf16_line(At at, int line) {
  std::array<float, 16> values{};
  for (int half = 0; half < 2; ++half) {
    const void* eight = at(line, half);
    fibers::check_alignment(eight, 16);
    for (int i = 0; i < 8; ++i)
      values[8 * half + i] = float_from_bits(uint32_t{static_cast<const uint16_t*>(eight)[i]} << 16);
  }
  return values;
}

template <class At>
NarrowA load_narrow_a(At at) {
  const int row = thread() % 32 / 4;
  return {{load_bf16_line(at, row), load_bf16_line(at, row + 8)}};
}

template <class At>
NarrowB load_narrow_b(At at) {
  const int column = thread() % 4 * 2;
  return {{load_bf16_line(at, column), load_bf16_line(at, column + 1)}};
}

inline void multiply_add(NarrowSums& sums, const NarrowA& a, const NarrowB& b) {
  for (int i = 0; i < 4; ++i) {
    float product = 0;
    for (int k = 0; k < 16; ++k) product += a.lines[i / 2][k] * b.lines[i % 2][k];
    sums.at[i] += product;
  }
}

}  // namespace terrace::gpu::lanes
