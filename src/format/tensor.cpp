#include "format/tensor.h"

#include <algorithm>

#include "base/error.h"

namespace terrace {

int64_t count_values(std::span<const int64_t> shape, std::string_view tensor_name) {
  // Leaves room to multiply by the size of any type.
  constexpr int64_t kMaxValues = int64_t{1} << 56;
  int64_t product = 1;
  bool empty = false;
  for (const int64_t axis : shape) {
    if (axis < 0 || axis > kMaxValues / product) fail("tensor {} has an impossibly large shape", tensor_name);
    product *= std::max<int64_t>(axis, 1);
    empty |= axis == 0;
  }
  return empty ? 0 : product;
}

int64_t Tensor::values() const { return count_values(shape, name); }

int64_t Tensor::rows() const { return shape.empty() ? 1 : count_values(std::span(shape).subspan(1), name); }

void TensorSet::add(Tensor tensor) {
  if (!index_.emplace(tensor.name, tensors_.size()).second) fail("tensor {} appears twice", tensor.name);
  tensors_.push_back(std::move(tensor));
}

const Tensor* TensorSet::find(std::string_view name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &tensors_[found->second];
}

const Tensor& TensorSet::at(std::string_view name) const {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) fail("the model has no tensor {}", name);
  return *tensor;
}

}  // namespace terrace
