#pragma once

// 16x16x16 products by one team on AMD chips, by dot instructions or on matrix units. Included by lanes.h.
//
// Operands are read through `at(line, half)`, as cuda_tiles.h describes. A line of 16 bytes must be contiguous.

#include <type_traits>

namespace terrace::gpu::lanes {

enum class Operands { f16, bf16, i8 };

template <Operands kKind>
using SumOf = std::conditional_t<kKind == Operands::i8, int, float>;

/// A lane keeps the two rows and four columns that its sums need, so each word that it loads is used two or four times.
/// Every sum is one chain along the line.
template <Operands kKind>
struct DotTiles {
  static_assert(kKind != Operands::bf16, "only chips with matrix units have a bf16 dot product");
  static constexpr int kChunks = kKind == Operands::i8 ? 1 : 2;

  struct Sums : Registers<SumOf<kKind>, 8> {
    static constexpr int kCount = 8;
    static TERRACE_DEVICE int row(int i) { return (thread() & 31) / 4 + (i & 4) * 2; }
    static TERRACE_DEVICE int column(int i) { return (thread() & 3) * 2 + (i & 1) + (i & 2) * 4; }
  };

  struct A {
    Words4 rows[2][kChunks];
  };

  struct B {
    Words4 columns[4][kChunks];
  };

  template <class At>
  static TERRACE_DEVICE A load_a(At at) {
    A tile;
    TERRACE_UNROLL_HOT
    for (int i = 0; i < 2 * kChunks; ++i) tile.rows[i % 2][i / 2] = chunk(at(Sums::row(i % 2 * 4), i / 2));
    return tile;
  }

  template <class At>
  static TERRACE_DEVICE B load_b(At at) {
    B tile;
    TERRACE_UNROLL_HOT
    for (int i = 0; i < 4 * kChunks; ++i) tile.columns[i % 4][i / 4] = chunk(at(Sums::column(i % 4), i / 4));
    return tile;
  }

  /// A word holds two columns of one step, and a pair of steps is transposed.
  template <class At>
  static TERRACE_DEVICE B load_b_across(At at) {
    const auto word = [&](const void* eight) { return static_cast<const uint32_t*>(eight)[thread() & 3]; };
    // Hoisted out of the caller's loops, the addresses of so many lines would take all the registers.
    const auto top = static_cast<int>(opaque(0U));
    B tile;
    TERRACE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int half = i % 2, pair = i / 2;
      const uint32_t first = word(at(top + 2 * pair, half)), second = word(at(top + 2 * pair + 1, half));
      tile.columns[2 * half][pair / 4].at[pair % 4] = pick_bytes(first, second, 0x5410);
      tile.columns[2 * half + 1][pair / 4].at[pair % 4] = pick_bytes(first, second, 0x7632);
    }
    return tile;
  }

  static TERRACE_DEVICE void multiply_add(Registers<SumOf<kKind>, 8>& sums, const A& a, const B& b) {
    TERRACE_UNROLL
    for (int w = 0; w < 4 * kChunks; ++w) {
      TERRACE_UNROLL_HOT
      for (int i = 0; i < Sums::kCount; ++i) {
        const uint32_t row = a.rows[i / 4][w / 4].at[w % 4], column = b.columns[i % 4][w / 4].at[w % 4];
        if constexpr (kKind == Operands::i8) {
          sums.at[i] = dot4(row, column, sums.at[i]);
        } else {
          sums.at[i] = dot2(row, column, sums.at[i]);
        }
      }
    }
  }

 private:
  static TERRACE_DEVICE Words4 chunk(const void* address) { return *static_cast<const Words4*>(address); }
};

#ifdef TERRACE_WMMA
/// Lane l has line l mod 16 of each operand, and that column of the sums. On RDNA4 the upper lanes take the second
/// eight values of both operands, which only reorders the sum that the instruction's own layout describes.
template <Operands kKind>
struct MatrixTiles {
  struct Sums : Registers<SumOf<kKind>, 8> {
    static constexpr int kCount = 8;
#ifdef TERRACE_RDNA4
    static TERRACE_DEVICE int row(int i) { return 8 * upper() + i; }
#else
    static TERRACE_DEVICE int row(int i) { return 2 * i + upper(); }
#endif
    static TERRACE_DEVICE int column(int /*i*/) { return line(); }
  };

  using A = std::conditional_t<kKind == Operands::i8, ByteOperand, HalfOperand>;
  using B = A;

  template <class At>
  static TERRACE_DEVICE A load_a(At at) {
    const void* first = at(line(), first_half());
    if constexpr (sizeof(A) <= sizeof(Words4)) {
      return *static_cast<const A*>(first);
    } else {
      const void* second = at(line(), 1);
      const Registers<Words4, 2> both{{*static_cast<const Words4*>(first), *static_cast<const Words4*>(second)}};
      return __builtin_bit_cast(A, both);
    }
  }

  template <class At>
  static TERRACE_DEVICE B load_b(At at) {
    return load_a(at);
  }

  template <class At>
  static TERRACE_DEVICE B load_b_across(At at) {
    const auto top = static_cast<int>(opaque(8U * first_half()));
    const auto value = [&](int step) -> uint32_t {
      const void* eight = at(top + step, line() / 8);
      return static_cast<const uint16_t*>(eight)[line() % 8];
    };
    B tile;
    TERRACE_UNROLL
    for (int w = 0; w < kOperandValues / 2; ++w) tile.at[w] = value(2 * w) | value(2 * w + 1) << 16;
    return tile;
  }

  static TERRACE_DEVICE void multiply_add(Registers<SumOf<kKind>, 8>& sums, const A& a, const B& b) {
    if constexpr (kKind == Operands::f16) amdgcn::wmma_f16(a, b, sums);
    if constexpr (kKind == Operands::bf16) amdgcn::wmma_bf16(a, b, sums);
    if constexpr (kKind == Operands::i8) amdgcn::wmma_i8(a, b, sums);
  }

 private:
  static TERRACE_DEVICE int line() { return thread() & 15; }
  static TERRACE_DEVICE int upper() { return thread() >> 4 & 1; }
  static TERRACE_DEVICE int first_half() { return kOperandValues == 16 ? 0 : upper(); }
};

inline constexpr bool kHasMatrixUnits = true;
template <Operands kKind>
using UnitTiles = MatrixTiles<kKind>;
#else
inline constexpr bool kHasMatrixUnits = false;
template <Operands kKind>
using UnitTiles = DotTiles<kKind>;
#endif

// The interface of cuda_tiles.h. Kernels that use it are compiled a second time, for the policy `matrix=on`.
#ifdef TERRACE_FLOAT_MATRICES
using HalfTiles = UnitTiles<Operands::f16>;
#else
using HalfTiles = DotTiles<Operands::f16>;
#endif

using TileA = HalfTiles::A;
using TileB = HalfTiles::B;
using TileSums = HalfTiles::Sums;

template <class At>
TERRACE_DEVICE TileA load_tile_a(At at) {
  return HalfTiles::load_a(at);
}

template <class At>
TERRACE_DEVICE TileB load_tile_b(At at) {
  return HalfTiles::load_b(at);
}

template <class At>
TERRACE_DEVICE TileB load_tile_b_across(At at) {
  return HalfTiles::load_b_across(at);
}

TERRACE_DEVICE void multiply_add(TileSums& sums, const TileA& a, const TileB& b) {
  HalfTiles::multiply_add(sums, a, b);
}

}  // namespace terrace::gpu::lanes
