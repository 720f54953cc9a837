#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "format/tensor_type.h"

namespace terrace {

/// A tensor as a model file stores it. Its bytes lie wholly inside the file, and may be unaligned.
struct Tensor {
  std::string name;
  TensorType type = TensorType::F32;
  /// Fastest axis first, in every format: PyTorch's [N, K] is {K, N}. The first is a whole number of blocks.
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  ///< mapped: a page is read when it is first touched
  const File* file = nullptr;        ///< null if parsed from memory
  int64_t offset = 0;                ///< of `bytes` in `file`

  int64_t values() const;
  int64_t columns() const { return shape.empty() ? 1 : shape.front(); }
  int64_t rows() const;  ///< the product of the other axes
  int64_t row_bytes() const { return byte_size(type, columns()); }
};

/// The number of values in `shape`. Fails, naming the tensor, on a negative axis or more than 2^56 values.
int64_t count_values(std::span<const int64_t> shape, std::string_view tensor_name);

/// Tensors with distinct names, in the order of their files.
class TensorSet {
 public:
  /// Fails if the name is taken.
  void add(Tensor tensor);

  /// Null if there is none.
  const Tensor* find(std::string_view name) const;
  const Tensor& at(std::string_view name) const;

  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }
  int64_t size() const { return static_cast<int64_t>(tensors_.size()); }

 private:
  std::vector<Tensor> tensors_;
  std::map<std::string, size_t, std::less<>> index_;
};

}  // namespace terrace
