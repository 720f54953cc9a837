#include "model/source.h"

#include "base/error.h"
#include "model/architecture.h"

namespace terrace::model {

int in_range(std::string_view name, int64_t value, int least, int most) {
  if (value < least || value > most) fail("{} is {}, but must be from {} to {}", name, value, least, most);
  return static_cast<int>(value);
}

std::optional<int> Source::find(const Key& key) const {
  const std::optional<int64_t> value = find_integer(key.name);
  if (!value) return std::nullopt;
  return in_range(key_name(key.name), *value, key.least, key.most);
}

int Source::get(const Key& key) const {
  const std::optional<int> value = find(key);
  if (!value) fail("the model does not give {}", key_name(key.name));
  return *value;
}

float Source::epsilon() const {
  constexpr std::string_view kKey = "attention.layer_norm_rms_epsilon";
  const std::optional<double> value = find_real(kKey);
  if (!value) fail("the model does not give {}", key_name(kKey));
  if (!(*value >= 0 && *value <= 1)) fail("{} is {:g}, but must be from 0 to 1", key_name(kKey), *value);
  return static_cast<float>(*value);
}

void Source::require_multiple(const Key& multiple, const Key& key, int divisor) const {
  if (get(multiple) % divisor == 0) return;
  fail("{} is {}, but must be a multiple of {}, which is {}", key_name(multiple.name), get(multiple),
       key_name(key.name), divisor);
}

const Tensor& Source::take(std::string_view stored_name) {
  const Tensor* tensor = tensors().find(stored_name);
  if (!tensor) fail("tensor {} is missing", stored_name);
  used_.insert(tensor);
  return *tensor;
}

std::vector<const File*> Source::files() const {
  std::vector<const File*> files;
  for (const Tensor& tensor : tensors()) {
    if (files.empty() || files.back() != tensor.file) files.push_back(tensor.file);
  }
  return files;
}

void Source::require_all_used() const {
  for (const Tensor& tensor : tensors()) {
    if (used_.contains(&tensor) || is_optional(tensor.name)) continue;
    fail("tensor {} has no place in this {} model", tensor.name, architecture().name);
  }
}

void Source::require_draft_used() const {
  for (const Tensor& tensor : tensors()) {
    if (used_.contains(&tensor) || !is_in_draft_layer(tensor.name)) continue;
    if (tensor.name.find(".indexer.") == std::string::npos) fail("tensor {} has no place in it", tensor.name);
  }
}

}  // namespace terrace::model
