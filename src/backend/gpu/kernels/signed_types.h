#pragma once

// NVIDIA chips' twins of two traits of format/blocks.h that put a code at the top of its byte, as a signed number. That
// spares the bias, and the shifts go left, which another unit does than the masks. Their scales are smaller by a power
// of two, so the products of ops/exact.h keep their bits.

#include "backend/gpu/kernels/tiles.h"

namespace terrace::gpu::kernels {

template <class Type>
struct Signed : Type {};

#ifndef TERRACE_AMD

/// Bits `first` to `first + count` of each of 32 consecutive bytes.
struct Plane {
  int at, first, count;

  /// Word `w`, with the field's end moved to bit `end` of each byte, and other bits left in.
  template <class Source>
  TERRACE_DEVICE uint32_t moved(const Source& block, int w, int end) const {
    const int up = end - first - count;
    return up >= 0 ? block.u32(at + 4 * w) << up : block.u32(at + 4 * w) >> -up;
  }

  TERRACE_DEVICE uint32_t mask(int end) const { return blocks::kEachByte * ((1U << count) - 1) << (end - count); }
};

template <class Type, class Source>
TERRACE_DEVICE blocks::Group unpack_signed(const Source& block, int g, const Plane& low, const Plane& high) {
  blocks::Group group = Type::unpack(block, g);
  const int middle = 8 - high.count;
  for (float& scale : group.scale) scale *= 1.0F / static_cast<float>(1 << (middle - low.count));
  TERRACE_UNROLL
  for (int w = 0; w < 8; ++w) {
    group.codes[w] = (low.moved(block, w, middle) & low.mask(middle)) |
                     mask_and_flip(high.moved(block, w, 8), high.mask(8), 0x80 * blocks::kEachByte);
  }
  return group;
}

template <>
struct Signed<blocks::Q3_K> : blocks::Q3_K {
  static constexpr int kBias = 0;
  template <class Source>
  static TERRACE_DEVICE blocks::Group unpack(const Source& block, int g) {
    return unpack_signed<blocks::Q3_K>(block, g, {32 + g / 4 * 32, g % 4 * 2, 2}, {0, g, 1});
  }
};

template <>
struct Signed<blocks::Q6_K> : blocks::Q6_K {
  static constexpr int kBias = 0;
  template <class Source>
  static TERRACE_DEVICE blocks::Group unpack(const Source& block, int g) {
    return unpack_signed<blocks::Q6_K>(block, g, {g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4, 4},
                                       {128 + g / 4 * 32, g % 4 * 2, 2});
  }
};

#endif

}  // namespace terrace::gpu::kernels
