// Measures prompt products against float64: product_probe FOLDER DEVICE [POLICY]
// The safetensors in FOLDER have pairs of tensors NAME.weights and NAME.inputs, of which the second is F32.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "contract/target.h"
#include "format/safetensors.h"

namespace {

using namespace terrace;

MatrixView view_of(const Tensor& tensor) {
  return {tensor.type, static_cast<int>(tensor.columns()), static_cast<int>(tensor.rows()), tensor.bytes.data()};
}

std::vector<float> values_of(const MatrixView& view) {
  std::vector<float> values(int64_t{view.rows} * view.columns);
  dequantise(view, values.data());
  return values;
}

/// Prints the error's share of the results' size, in all and in the worst column.
void measure(const contract::Target& target, std::string_view name, const MatrixView& weights,
             const MatrixView& inputs) {
  const int rows = inputs.rows;
  const std::vector<float> w = values_of(weights), x = values_of(inputs);
  const auto device = target.open({.context = rows, .pages = 1, .rows = rows, .outputs = rows, .scratch_pages = 1});
  const ops::Rows input = device->make_rows(inputs.columns);
  const auto product = device->make_head(weights);
  device->finish_loading();

  const std::vector<int32_t> pages(rows);
  ops::Step step{.path = ops::Path::prompt,
                 .runs = {{.count = rows, .pages = pages}},
                 .outputs = pages,
                 .embeddings = {.rows = rows},
                 .ngrams = {}};
  std::iota(step.outputs.begin(), step.outputs.end(), 0);
  device->write(step.path, x, input);
  device->run(step, [&] { product->apply(step, input); });

  std::vector<double> errors(weights.rows), sizes(weights.rows);
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const float> results = product->logits(static_cast<int>(row));
    for (int64_t column = 0; column < weights.rows; ++column) {
      double exact = 0;
      for (int i = 0; i < inputs.columns; ++i)
        exact += double{w[column * inputs.columns + i]} * x[row * inputs.columns + i];
      errors[column] += std::pow(results[column] - exact, 2);
      sizes[column] += exact * exact;
    }
  }
  const double all = std::reduce(errors.begin(), errors.end()) / std::reduce(sizes.begin(), sizes.end());
  std::ranges::transform(errors, sizes, errors.begin(), std::divides());
  fmt::print("{:12} {:.1e} in all, {:.1e} in the worst column\n", name, std::sqrt(all),
             std::sqrt(std::ranges::max(errors)));
}

}  // namespace

int main(int count, char** words) try {
  if (count < 3) fail("usage: product_probe FOLDER DEVICE [POLICY]");
  const Safetensors file(words[1]);
  const contract::Target target = contract::make_target(words[2], count > 3 ? words[3] : "");
  for (const Tensor& weights : file.tensors()) {
    if (!weights.name.ends_with(".weights")) continue;
    const std::string name = weights.name.substr(0, weights.name.rfind('.'));
    const Tensor* inputs = file.tensors().find(name + ".inputs");
    if (inputs == nullptr || inputs->columns() != weights.columns()) fail("{} has no inputs of its width", name);
    measure(target, name, view_of(weights), view_of(*inputs));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
