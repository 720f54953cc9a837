#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "format/tensor_type.h"

namespace terrace {
class File;
}

namespace terrace::model {

/// Maps the last 2, 3, … tokens to rows of the n-gram table, one row for each head.
struct NgramHash {
  std::vector<uint64_t> multipliers;  ///< for the token itself, the one before it, and so on
  std::vector<uint64_t> head_sizes, head_offsets;
  int32_t boundary = 0;  ///< stands for whatever precedes this token, or the sequence

  int heads() const { return static_cast<int>(head_sizes.size()); }

  /// Up to the last that it can choose.
  int64_t rows() const;

  /// The head's row for the last of `tokens`.
  int64_t row(std::span<const int32_t> tokens, int head) const;
};

/// The n-gram embeddings. They are larger than most machines' memory, so each row is read from its file when needed.
struct NgramTable {
  struct Part {
    const File* file = nullptr;
    int64_t offset = 0;
    int64_t first_row = 0;
  };

  NgramHash hash;
  TensorType type = TensorType::F32;
  int columns = 0;
  std::vector<Part> parts;

  int64_t row_bytes() const { return byte_size(type, columns); }

  /// A row's file, and its offset there.
  std::pair<const File*, int64_t> locate(int64_t row) const;

  /// Reads the head's `row_bytes()` for the last of `tokens`.
  void read(std::span<const int32_t> tokens, int head, std::byte* out) const;
};

}  // namespace terrace::model
