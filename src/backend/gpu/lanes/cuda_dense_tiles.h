#pragma once

// 64xNx16 products of f16 with fp32 sums on Hopper, for N from 16 to 256. They start and end as those of
// cuda_wide_tiles.h do.

#include "backend/gpu/lanes/cuda_wide_tiles.h"

#ifdef TERRACE_WIDE_TILES

namespace terrace::gpu::lanes {

/// A lane's share of the sums. Element i is in column `column(i)`, and in row `row()`, or 8 further on if i & 2.
template <int kColumns>
struct DenseSums {
  static constexpr int kCount = kColumns / 2;
  float at[kCount];

  static TERRACE_DEVICE int row() { return team() % 4 * 16 + lane() / 4; }
  static TERRACE_DEVICE int column(int i) { return i / 4 * 8 + lane() % 4 * 2 + (i & 1); }

  /// Keeps the compiler from moving any use of the sums across this point.
  TERRACE_DEVICE void settle() {
    TERRACE_UNROLL
    for (float& sum : at) asm volatile("" : "+f"(sum)::"memory");
  }
};

/// Describes rows that lie 16 bytes apart, eight values at a time, with their next eight `pitch_bytes` further on.
TERRACE_DEVICE uint64_t describe_runs(const void* first, int pitch_bytes) {
  constexpr uint64_t kEightRowPitch = uint64_t{128 / 16} << 32;
  return kEightRowPitch | static_cast<uint64_t>(pitch_bytes / 16) << 16 | (shared_address(first) & 0x3ffff) >> 4;
}

/// Stores two 8x8 tiles of f16, laid out as `DenseSums` are, with their columns as lines. Lane i names line i of 16.
TERRACE_DEVICE void store_transposed(void* line, const Words2& tiles) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(shared_address(line)),
               "r"(tiles.at[0]), "r"(tiles.at[1])
               : "memory");
}

/// A barrier for the four teams of a product, of which a block has up to two.
TERRACE_DEVICE void crew_sync() {
  if (team() < 4) {
    asm volatile("bar.sync 1, 128;" ::: "memory");
  } else {
    asm volatile("bar.sync 2, 128;" ::: "memory");
  }
}

#define TERRACE_SUMS144 TERRACE_SUMS128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define TERRACE_SUMS160 TERRACE_SUMS144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define TERRACE_SUMS176 TERRACE_SUMS160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define TERRACE_SUMS192 TERRACE_SUMS176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define TERRACE_SUMS208 TERRACE_SUMS192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define TERRACE_SUMS224 TERRACE_SUMS208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define TERRACE_SUMS240 TERRACE_SUMS224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define TERRACE_SUMS256 TERRACE_SUMS240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define TERRACE_DENSE16 TERRACE_BIND4(sums, 0), TERRACE_BIND4(sums, 4)
#define TERRACE_DENSE32 TERRACE_BIND16(sums, 0)
#define TERRACE_DENSE64 TERRACE_DENSE32, TERRACE_BIND16(sums, 16)
#define TERRACE_DENSE96 TERRACE_DENSE64, TERRACE_BIND16(sums, 32)
#define TERRACE_DENSE128 TERRACE_DENSE96, TERRACE_BIND16(sums, 48)
#define TERRACE_DENSE160 TERRACE_DENSE128, TERRACE_BIND16(sums, 64)
#define TERRACE_DENSE192 TERRACE_DENSE160, TERRACE_BIND16(sums, 80)
#define TERRACE_DENSE224 TERRACE_DENSE192, TERRACE_BIND16(sums, 96)
#define TERRACE_DENSE256 TERRACE_DENSE224, TERRACE_BIND16(sums, 112)
#define TERRACE_DENSE208 TERRACE_DENSE192, TERRACE_BIND4(sums, 96), TERRACE_BIND4(sums, 100)

/// `rows` and `columns` describe the operands, whose product is added.
#define TERRACE_DENSE_PRODUCT(n, operands)                                                       \
  TERRACE_DEVICE void start_dense_product(DenseSums<n>& sums, uint64_t rows, uint64_t columns) { \
    asm volatile(TERRACE_PRODUCT(n, operands ", 1, 1, 1, 0, 0")                                  \
                 : TERRACE_DENSE##n                                                              \
                 : "l"(rows), "l"(columns)                                                       \
                 : "memory");                                                                    \
  }

TERRACE_DENSE_PRODUCT(16, "%8, %9")
TERRACE_DENSE_PRODUCT(32, "%16, %17")
TERRACE_DENSE_PRODUCT(64, "%32, %33")
TERRACE_DENSE_PRODUCT(96, "%48, %49")
TERRACE_DENSE_PRODUCT(128, "%64, %65")
TERRACE_DENSE_PRODUCT(160, "%80, %81")
TERRACE_DENSE_PRODUCT(192, "%96, %97")
TERRACE_DENSE_PRODUCT(208, "%104, %105")
TERRACE_DENSE_PRODUCT(224, "%112, %113")
TERRACE_DENSE_PRODUCT(256, "%128, %129")

}  // namespace terrace::gpu::lanes
#endif
