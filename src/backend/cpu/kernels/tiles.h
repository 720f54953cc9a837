#pragma once

// A tile is `kLanes` rows of a matrix, one to a lane. A tiled block holds the rows' blocks interleaved word by word.
// Where a block is not a whole number of words, its f16 scale is taken out, and the rows' scales follow the words.

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/code_ranges.h"
#include "backend/cpu/kernels/look_ups.h"
#include "backend/cpu/kernels/rows_in_place.h"

namespace terrace::cpu::TERRACE_INSTRUCTION_SET {

/// A panel is the tiles that share each input that a product loads.
inline constexpr int kPanelTiles = 2, kPanelRows = kPanelTiles * kLanes;
static_assert(kPanelMultiple % kPanelRows == 0);

/// How far ahead of a product a tiled matrix is fetched.
inline constexpr int kTiledPrefetchBytes = 8192;

/// From one to `kMost` inputs.
template <int kMost>
struct FewInputs {
  /// A lone input's sums stay in registers.
  template <class Visit>
  TERRACE_INLINE void for_each(Visit visit) const {
    int i = 0;
    do visit(i);
    while (kMost > 1 && ++i < count);
  }

  const std::byte* data[kMost];
  int count;
};

/// The "block" of a float type is a span of ops/exact.h.
template <TensorType kId>
struct FloatSpan {
  static constexpr TensorType kType = kId;
  static constexpr int kBytes = kFloatSpanBytes, kValues = kBytes / info(kId).block_bytes, kScaleAt = blocks::kNoScale;
};

template <class Type>
inline constexpr bool kIsQuantised = is_quantised(Type::kType);

template <class Visitor>
TERRACE_INLINE void visit_type(TensorType type, Visitor&& visitor) {
  switch (type) {
    case TensorType::F32: return visitor(FloatSpan<TensorType::F32>{});
    case TensorType::F16: return visitor(FloatSpan<TensorType::F16>{});
    case TensorType::BF16: return visitor(FloatSpan<TensorType::BF16>{});
    default: return blocks::visit(type, visitor);
  }
}

using GroupWeights = blocks::BasicGroup<Words, Floats>;

// Overloads of the helpers in format/blocks.h.
TERRACE_INLINE Words bits(Words word, int first, int count) { return word >> first & ((1U << count) - 1); }
TERRACE_INLINE Words signed_byte(Words word) { return as<Words>(as<Ints>(word << 24) >> 24); }
TERRACE_INLINE Floats times(Floats scale, Words factor) { return scale * to_floats(as<Ints>(factor)); }

TERRACE_INLINE GroupWeights with_fifth_bits(GroupWeights group, Words fifth_bits) {
  TERRACE_UNROLL
  for (int w = 0; w < 8; ++w) {
    const Words bit = pick_bytes(fifth_bits, w / 2 * blocks::kEachByte) << (w % 2 == 0 ? 4 : 0) & 0x80402010U;
    group.codes[w] |= as<Words>(lesser(as<UnsignedBytes>(bit), UnsignedBytes{} + 16));
  }
  return group;
}

/// The source (see format/blocks.h) for a tiled block.
template <class Type>
struct TiledBlock {
  static constexpr int kWords = Type::kBytes / 4, kBytes = kLanes * Type::kBytes;
  static constexpr bool kScaleApart = Type::kBytes % 4 != 0;
  static constexpr int kWordsAt = kScaleApart && Type::kScaleAt == 0 ? 2 : 0;  ///< in the stored block

  const std::byte* bytes;
  const Codebook* codebook;

  TERRACE_INLINE const std::byte* word_at(int at) const { return bytes + (at - kWordsAt) * kLanes; }
  TERRACE_INLINE Words u32(int at) const { return load<Unsigneds>(word_at(at)); }
  TERRACE_INLINE Words u16(int at) const { return field(at, 16); }
  TERRACE_INLINE Words u8(int at) const { return field(at, 8); }
  TERRACE_INLINE Floats half(Words word) const { return from_f16(low_halves(word)); }

  TERRACE_INLINE Floats scale() const {
    return kScaleApart ? from_f16(load<Halves>(bytes + kWords * kVectorBytes)) : half(u32(Type::kScaleAt));
  }

  /// Codes n, n + 4, n + 8 and n + 12, which is far cheaper than four in a row; `InputForm::strided_codes` meets them.
  TERRACE_INLINE Words pairs(int at, int n) const { return byte_fields(u32(at), 2 * n, 2); }

  /// Lifted, as `kLift` says.
  TERRACE_INLINE WordsPair levels(Words word) const {
    static constexpr ByteTable kLevels = byte_table([](int n) {
      constexpr uint32_t kWords[] = {blocks::kLevels0, blocks::kLevels1, blocks::kLevels2, blocks::kLevels3};
      return (kWords[n / 4] >> n % 4 * 8) + kLift<Type>;
    });
    return {look_up(kLevels, word), look_up(kLevels, word >> 4)};
  }

  /// Tiles the blocks of `kLanes` rows that lie `stride` apart.
  static TERRACE_INLINE void interleave(const std::byte* stored, int64_t stride, std::byte* tiled) {
    const RowsInPlace rows(stored, stride);
    Words words[4];
    for (int next = 0; next < kWords; next += 4) {
      const int first = lesser(next, kWords - 4);
      rows.load_transposed(kWordsAt + 4 * first, words);
      TERRACE_UNROLL
      for (int w = 0; w < 4; ++w) store(tiled + (first + w) * kVectorBytes, words[w].lanes);
    }
    if constexpr (kScaleApart && Type::kScaleAt == 0) {
      store(tiled + kWords * kVectorBytes, rows.first_halves());
    } else if constexpr (kScaleApart) {
      rows.load_transposed(Type::kBytes - 16, words);
      store(tiled + kWords * kVectorBytes, low_halves(words[3] >> 16));
    }
  }

 private:
  TERRACE_INLINE Words field(int at, int count) const {
    const int within = (at - kWordsAt) & 3;
    return bits(u32(at - within), 8 * within, count);
  }
};

/// Gives the blocks of one tile, whether the matrix is tiled or lies as in its file. Past the matrix they are zero.
template <class Type>
class TileReader {
 public:
  using Block = TiledBlock<Type>;

  /// `tiles` are read side by side. Hardware cannot follow many rows at once, so rows in place are fetched in address
  /// order, that many tiles ahead.
  TERRACE_INLINE TileReader(const Matrix& matrix, int first_row, int tiles = 1)
      : codebook_(matrix.codebook),
        tiled_(matrix.tiled),
        rows_(matrix.rows - first_row),
        blocks_(ceil_div(matrix.columns, Type::kValues)),
        row_bytes_(int64_t{tiled_ ? blocks_ * Type::kValues : matrix.columns} * Type::kBytes / Type::kValues),
        whole_blocks_(rows_ >= kLanes ? matrix.columns / Type::kValues : 0),
        data_(matrix.data + first_row * row_bytes_),
        ahead_(matrix.successor != nullptr ? matrix.successor + first_row * row_bytes_
               : tiled_ && tiles == 1      ? data_ + kTiledPrefetchBytes
                                           : data_ + row_bytes_ * tiles * kLanes) {}

  TERRACE_INLINE int blocks() const { return blocks_; }

  /// Asks for a block's worth of what will be wanted later, or for one of `parts` of it, since a burst of requests
  /// stalls.
  TERRACE_INLINE void prefetch(int index, int part = 0, int parts = 1) const {
    const int bytes = Block::kBytes / parts;
    const std::byte* ahead = ahead_ + index * Block::kBytes + part * bytes;
    TERRACE_UNROLL
    for (int at = 0; at < bytes; at += 64) __builtin_prefetch(ahead + at, 0, 2);
  }

  /// Calls `visit(block, index)` for the blocks from `first` to `end`. Those of a matrix in place are put together in a
  /// buffer, short ones a turn ahead, since their loads would wait for the stores.
  template <class Visit>
  TERRACE_INLINE void for_blocks(int first, int end, Visit visit) const {
    constexpr int kAhead = Type::kBytes < 48 ? 1 : 0;
    alignas(kVectorBytes) std::byte buffers[1 + kAhead][round_up(Block::kBytes, kVectorBytes)];
    Block latest{};
    for (int index = first; index < end + kAhead; ++index) {
      const Block earlier = latest;
      if (index < end) latest = block(index, buffers[index & kAhead]);
      if (kAhead == 0 || index > first) visit(kAhead == 0 ? latest : earlier, index - kAhead);
    }
  }

 private:
  TERRACE_INLINE Block block(int index, std::byte* buffer) const {
    if (tiled_) return {data_ + index * Block::kBytes, codebook_};
    const int at = index * Type::kBytes;
    if (index < whole_blocks_) {
      Block::interleave(data_ + at, row_bytes_, buffer);
    } else {
      interleave_edge(data_ + at, row_bytes_, lesser(rows_, kLanes), lesser<int64_t>(Type::kBytes, row_bytes_ - at),
                      buffer);
    }
    return {buffer, codebook_};
  }

  [[gnu::noinline]] static void interleave_edge(const std::byte* stored, int64_t stride, int rows, int64_t bytes,
                                                std::byte* tiled) {
    std::byte padded[kLanes][Type::kBytes] = {};
    for (int row = 0; row < rows; ++row) std::memcpy(padded[row], stored + row * stride, bytes);
    Block::interleave(padded[0], Type::kBytes, tiled);
  }

  const Codebook* codebook_;
  bool tiled_;
  int rows_, blocks_;
  int64_t row_bytes_;
  int whole_blocks_;
  const std::byte *data_, *ahead_;
};

template <class Type>
void tile_rows(const Matrix& matrix, int first, int end, std::byte* tiled) {
  for (int row = first; row < end; row += kLanes) {
    const TileReader<Type> reader(matrix, row);
    std::byte* out = tiled + int64_t{row} * reader.blocks() * Type::kBytes;
    reader.for_blocks(0, reader.blocks(), [&](const TiledBlock<Type>& block, int b) {
      reader.prefetch(b);
      std::memcpy(out + b * block.kBytes, block.bytes, block.kBytes);
    });
  }
}

inline void tile(const Matrix& matrix, int first, int end, std::byte* tiled) {
  visit_type(matrix.type, [&]<class Type>(Type) { tile_rows<Type>(matrix, first, end, tiled); });
}

}  // namespace terrace::cpu::TERRACE_INSTRUCTION_SET
