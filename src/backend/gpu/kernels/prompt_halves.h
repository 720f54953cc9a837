#pragma once

// A weight row of any type as f16, which is how NVIDIA's matrix units take it.

#include "backend/gpu/kernels/tiles.h"

namespace terrace::gpu::kernels {

/// 128 inputs of one row of a tile, loaded and ready to be handed out as 16 chunks of eight f16.
template <Reads kReads>
class SpanOfHalves {
 public:
  TERRACE_DEVICE SpanOfHalves(TensorType type, int inputs, const std::byte* tile, const uint32_t* codebook, int span,
                              int row) {
    // Only this much depends on the type, so the rest is compiled once.
    blocks::visit(type, [&]<class Type>(Type) {
      const SpanGroups groups = unpack_span<Type, kReads>(tile, inputs, codebook, span, row);
      // An unsigned byte under 0x64 is the f16 1024 + byte. Codes without a bias may be negative, so they get one.
      constexpr bool kSigned = Type::kBias == 0 && !Type::kHasOffset;
      zero_ = (0x6400 + (kSigned ? 128 : Type::kBias)) * 0x10001;
      TERRACE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const blocks::Group& group = groups.at[i / 2];
        const int h = Type::kSplitScale ? i % 2 : 0;
        terms_[i] = to_f16_pair(group.scale[h], Type::kHasOffset ? group.offset[h] : 0);
        TERRACE_UNROLL
        for (int w = 0; w < 4; ++w) codes_[4 * i + w] = group.codes[i % 2 * 4 + w] ^ (kSigned ? 0x80808080 : 0);
      }
    });
  }

  TERRACE_DEVICE Words4 chunk(int index) const {
    const uint32_t scale = pick_bytes(terms_[index / 2], 0, 0x1010), offset = pick_bytes(terms_[index / 2], 0, 0x3232);
    Words4 chunk;
    TERRACE_UNROLL
    for (int w = 0; w < 4; ++w) {
      const uint32_t pair = pick_bytes(codes_[2 * index + w / 2], 0x64, w % 2 == 0 ? 0x4140 : 0x4342);
      chunk.at[w] = f16_pair_fma(f16_pair_subtract(pair, zero_), scale, offset);
    }
    return chunk;
  }

 private:
  uint32_t codes_[32], terms_[8], zero_;  ///< a term is the scale and the offset of 16 codes
};

TERRACE_DEVICE uint32_t bf16_pair_as_f16(uint32_t word) {
  return to_f16_pair(float_from_bits(word << 16), float_from_bits(word & 0xffff0000U));
}

/// 64 inputs of one row of a float tile as f16, or zeros past the row's end.
TERRACE_DEVICE FloatSpan load_as_halves(const Matrix& matrix, const std::byte* tile, int step, int row) {
  const auto load_or_zero = [&](int index) {
    return index < matrix.spans ? load_float_span<Reads::often>(tile, index, row) : FloatSpan{};
  };
  FloatSpan halves;
  if (matrix.type == TensorType::F32) {
    TERRACE_UNROLL
    for (int part = 0; part < 2; ++part) {
      const FloatSpan floats = load_or_zero(2 * step + part);
      TERRACE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Words2 low = to_halves(__builtin_bit_cast(Quad, floats.at[2 * i]));
        const Words2 high = to_halves(__builtin_bit_cast(Quad, floats.at[2 * i + 1]));
        halves.at[4 * part + i] = {{low.at[0], low.at[1], high.at[0], high.at[1]}};
      }
    }
    return halves;
  }
  halves = load_or_zero(step);
  if (matrix.type == TensorType::BF16) {
    TERRACE_UNROLL
    for (int i = 0; i < 32; ++i) halves.at[i / 4].at[i % 4] = bf16_pair_as_f16(halves.at[i / 4].at[i % 4]);
  }
  return halves;
}

}  // namespace terrace::gpu::kernels
