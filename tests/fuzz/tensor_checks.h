#pragma once

#include <cstdlib>
#include <span>
#include <vector>

#include "format/matrix_view.h"
#include "format/tensor.h"

namespace terrace::fuzz {

/// Aborts unless an accepted tensor lies inside the file, and decodes its last row.
inline void check_tensor(const Tensor& tensor, std::span<const std::byte> file) {
  const bool inside = tensor.offset >= 0 && tensor.offset + tensor.bytes.size() <= file.size() &&
                      tensor.bytes.data() == file.data() + tensor.offset;
  if (!inside || std::ssize(tensor.bytes) != tensor.rows() * tensor.row_bytes()) std::abort();
  if (tensor.bytes.empty()) return;
  const std::span<const std::byte> row = tensor.bytes.last(tensor.row_bytes());
  std::vector<float> values(tensor.columns());
  dequantise({tensor.type, static_cast<int>(tensor.columns()), 1, row.data()}, values.data());
}

}  // namespace terrace::fuzz
