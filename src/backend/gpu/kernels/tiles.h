#pragma once

// Reading the tile layout.
//
// A quantised tile is its rows' blocks in turn, and a block is its words in turn, each for all 32 rows. A block that is
// not a whole number of words has its f16 scale set apart, after the words. A float tile is interleaved by 16 bytes,
// and its rows are padded with zeros to whole spans.

#include "backend/gpu/kernels/quads.h"
#include "format/blocks.h"

namespace terrace::gpu::kernels {

/// A decode step reads a weight once. In a prompt, other blocks read it again. Held and staged weights lie in
/// shared memory.
enum class Reads { once, often, held, staged };

template <class T, Reads kReads>
TERRACE_DEVICE T load_weights(const std::byte* address) {
  if constexpr (kReads >= Reads::held) return load<T>(address);
  return kReads == Reads::once ? load_passing<T>(address) : load_constant<T>(address);
}

template <class Type>
struct TileLayout {
  static constexpr bool kScaleApart = Type::kBytes % 4 != 0;
  static constexpr int kWordsAt = kScaleApart && Type::kScaleAt == 0 ? 2 : 0;
  static constexpr int kWords = Type::kBytes / 4;
  static constexpr int kBytes = kTileRows * Type::kBytes;
};

/// The source (format/blocks.h) for this lane's row of a tile.
template <class Type, Reads kReads>
struct TiledBlock {
  using Layout = TileLayout<Type>;
  const std::byte* words;
  const uint32_t* codebook;
  int row = lane();

  TERRACE_DEVICE uint32_t u32(int at) const {
    return load_weights<uint32_t, kReads>(words + (at - Layout::kWordsAt) * kTileRows);
  }
  TERRACE_DEVICE uint32_t from(int at) const {
    const int within = (at - Layout::kWordsAt) & 3;
    return u32(at - within) >> 8 * within;
  }
  TERRACE_DEVICE uint32_t u16(int at) const { return from(at) & 0xffff; }
  TERRACE_DEVICE uint32_t u8(int at) const { return from(at) & 0xff; }
  TERRACE_DEVICE float half(uint32_t word) const { return from_f16(word); }
  TERRACE_DEVICE uint32_t grid(uint32_t index) const { return codebook[index]; }

  TERRACE_DEVICE float scale() const {
    if constexpr (Layout::kScaleApart) {
      return half(load_weights<uint16_t, kReads>(words + Layout::kWords * 4 * kTileRows - 2 * row));
    } else {
      return half(u16(Type::kScaleAt));
    }
  }

  /// Retiling has transposed the word's codes for this.
  TERRACE_DEVICE uint32_t pairs(int at, int n) const { return blocks::byte_fields(u32(at), 2 * n, 2); }

#ifdef TERRACE_AMD
  TERRACE_DEVICE blocks::WordPair levels(uint32_t word) const {
    constexpr Words4 kTable{{blocks::kLevels0, blocks::kLevels1, blocks::kLevels2, blocks::kLevels3}};
    return {look_up_bytes(kTable, word), look_up_bytes(kTable, word >> 4)};
  }
#else
  TERRACE_DEVICE blocks::WordPair levels(uint32_t word) const {
    const uint32_t within = word & 0x77777777, upper = (word >> 1 & 0x44444444) | 0x32103210;
    const auto four = [&](int shift) {
      return pick_bytes(pick_bytes(blocks::kLevels0, blocks::kLevels1, within >> shift),
                        pick_bytes(blocks::kLevels2, blocks::kLevels3, within >> shift), upper >> shift);
    };
    const uint32_t first = four(0), second = four(16);
    return {pick_bytes(first, second, 0x6420), pick_bytes(first, second, 0x7531)};
  }
#endif
};

struct SpanGroups {
  blocks::Group at[exact::kSpanGroups];
};

/// Unpacks a span of this lane's row. Past the row's end it repeats the last block, to be multiplied by zeros.
template <class Type, Reads kReads>
TERRACE_DEVICE SpanGroups unpack_span(const std::byte* tile, int inputs, const uint32_t* codebook, int span,
                                      int row = lane()) {
  constexpr int kGroups = Type::kValues / blocks::kGroupValues, kBytes = TileLayout<Type>::kBytes;
  SpanGroups groups;
  const auto unpack = [&](int j, const std::byte* block, int g) {
    groups.at[j] = Type::unpack(TiledBlock<Type, kReads>{block, codebook, row}, g);
  };
  const auto block_at = [&](int offset) { return kReads == Reads::staged ? tile + offset : opaque(tile + offset); };
  if constexpr (Type::kValues > kSpanValues) {
    // With the half known at compile time, every offset and shift is a constant.
    const std::byte* block = block_at((span >> 1) * kBytes + 4 * row);
    if ((span & 1) == 0) {
      TERRACE_UNROLL
      for (int j = 0; j < exact::kSpanGroups; ++j) unpack(j, block, j);
    } else {
      TERRACE_UNROLL
      for (int j = 0; j < exact::kSpanGroups; ++j) unpack(j, block, exact::kSpanGroups + j);
    }
  } else {
    const int last = static_cast<int>(static_cast<uint32_t>(inputs) / Type::kValues) - 1;
    TERRACE_UNROLL
    for (int b = 0; b < exact::kSpanGroups / kGroups; ++b) {
      const int index = least(span * (exact::kSpanGroups / kGroups) + b, last);
      const std::byte* block = block_at(index * kBytes + 4 * row);
      TERRACE_UNROLL
      for (int g = 0; g < kGroups; ++g) unpack(b * kGroups + g, block, g);
    }
  }
  return groups;
}

/// Group `j` of a span alone, with the same rule for a row's end.
template <class Type>
TERRACE_DEVICE blocks::Group unpack_group(const std::byte* tile, int inputs, const uint32_t* codebook, int span,
                                          int j) {
  constexpr int kGroups = Type::kValues / blocks::kGroupValues;
  const auto group = static_cast<uint32_t>(span * exact::kSpanGroups + j);
  const uint32_t block = least(group / kGroups, static_cast<uint32_t>(inputs) / Type::kValues - 1);
  return Type::unpack(TiledBlock<Type, Reads::often>{tile + block * TileLayout<Type>::kBytes + 4 * lane(), codebook},
                      static_cast<int>(group % kGroups));
}

/// The `index`th 16 bytes of this lane's row of a float tile.
TERRACE_DEVICE Words4 load_floats(const std::byte* tile, int index) {
  return load_constant<Words4>(tile + (index * kTileRows + lane()) * 16);
}

/// A span of this lane's row of a float tile.
struct FloatSpan {
  Words4 at[kFloatSpanBytes / 16];
};

template <Reads kReads>
TERRACE_DEVICE FloatSpan load_float_span(const std::byte* tile, int span, int row = lane()) {
  const std::byte* start = opaque(tile + (span * kTileRows * kFloatSpanBytes + 16 * row));
  FloatSpan loaded;
  TERRACE_UNROLL
  for (int i = 0; i < kFloatSpanBytes / 16; ++i)
    loaded.at[i] = load_weights<Words4, kReads>(start + i * kTileRows * 16);
  return loaded;
}

}  // namespace terrace::gpu::kernels
