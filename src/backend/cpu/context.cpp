#include "backend/cpu/context.h"

#include <cmath>

#include "backend/cpu/kernel_data.h"

namespace terrace::cpu {
namespace {

/// A row's cost, counted in bytes read from memory; a further input costs about a quarter as much as the first.
int64_t row_cost(const Matrix& matrix, int inputs) { return byte_size(matrix.type, matrix.columns) * (3 + inputs) / 4; }

}  // namespace

Matrix in_place(const MatrixView& view) {
  return {view.type, view.columns, view.rows, view.data, kernel_codebook(view.type)};
}

Context::Context(const ops::Capacity& limits, int threads, const Kernels& table)
    : capacity(limits), kernels(table), pool(threads) {
  reserve_products(8);
}

Matrix Context::load(const MatrixView& view) {
  Matrix matrix = in_place(view);
  const int panels = ceil_div(view.rows, kPanelMultiple);
  const int64_t row_bytes =
      is_quantised(view.type) ? view.row_bytes() : round_up<int64_t>(view.row_bytes(), kFloatSpanBytes);
  auto* tiled = arena.allocate<std::byte>(row_bytes * panels * kPanelMultiple);
  // Threads that fault on the same huge page each clear one, so each takes a long stretch.
  const int rows = ceil_div(panels, pool.threads()) * kPanelMultiple;
  for_each(ceil_div(view.rows, rows), [&](int index, int /*thread*/) {
    kernels.tile(matrix, index * rows, std::min(view.rows, (index + 1) * rows), tiled);
  });
  matrix.data = tiled;
  matrix.tiled = true;
  return matrix;
}

void Context::multiply(std::span<const Product> products) {
  // Long tasks keep the prefetchers ahead; short ones even out threads of unequal speed.
  constexpr int64_t kShortestTask = 96 << 10, kMostTasksPerThread = 16;
  int64_t cost = 0;
  for (const Product& product : products) cost += product.matrix.rows * row_cost(product.matrix, product.inputs.count);
  const int64_t threads = pool.threads();
  const int64_t task_cost =
      cost / threads / std::clamp<int64_t>(cost / threads / kShortestTask, 1, kMostTasksPerThread);

  plans_.clear();
  int64_t tasks = 0;
  for (const auto& [matrix, inputs, out, out_stride] : products) {
    const int batch = std::clamp(inputs.count, 1, kMaxInputs);
    const int64_t rows = std::min<int64_t>(task_cost / row_cost(matrix, batch), matrix.rows);
    const Plan& plan =
        plans_.emplace_back(Plan{tasks, round_up(std::max(static_cast<int>(rows), 1), kPanelMultiple), batch});
    tasks += int64_t{ceil_div(matrix.rows, plan.rows)} * ceil_div(inputs.count, batch);
  }

  for_each(tasks, [&](int64_t task, int /*thread*/) {
    const auto plan = std::ranges::upper_bound(plans_, task, {}, &Plan::first_task) - 1;
    Product part = products[plan - plans_.begin()];
    const auto [batch, piece] =
        std::div(static_cast<int>(task - plan->first_task), ceil_div(part.matrix.rows, plan->rows));
    const int first = batch * plan->inputs;
    part.inputs.count = std::min(plan->inputs, part.inputs.count - first);
    if (part.inputs.order != nullptr) {
      part.inputs.order += first;
    } else {
      part.inputs.data += first * part.inputs.stride;
    }
    part.out += first * part.out_stride;
    kernels.multiply(part, piece * plan->rows, std::min(part.matrix.rows, (piece + 1) * plan->rows));
  });
}

void Context::normalise(const float* x, const float* weights, float epsilon, float* y, int size) const {
  kernels.scale(1 / std::sqrt(kernels.dot(x, x, size) / static_cast<float>(size) + epsilon), x, weights, y, size);
}

Operand::Operand(const Context& context, ScratchLayout& layout, int64_t rows, int width,
                 std::initializer_list<TensorType> types)
    : kernels_(context.kernels), width_(width) {
  for (const TensorType type : types) {
    Scratch<std::byte>& form = forms_[static_cast<int>(form_for(kernels_, type))];
    if (form.stride() != 0) continue;
    const size_t bytes =
        is_quantised(type) ? width / 32 * sizeof(InputGroup) : round_up(width, kPaddedValues) * sizeof(float);
    // Rows an odd number of cache lines apart do not compete for the same sets.
    form = layout.take<std::byte>(rows, round_up<int64_t>(bytes, 64) | 64);
  }
}

void Operand::set(int row, const float* values, int first, int count) const {
  for (const InputForm form : {InputForm::floats, InputForm::codes, InputForm::strided_codes}) {
    const Scratch<std::byte>& rows = forms_[static_cast<int>(form)];
    if (rows.stride() == 0) continue;
    if (form == InputForm::floats) {
      auto* padded = reinterpret_cast<float*>(rows[row]);
      std::copy_n(values, count, padded + first);
      if (first + count == width_) std::fill(padded + width_, padded + round_up(width_, kPaddedValues), 0.0F);
    } else {
      kernels_.round(values, count, form, reinterpret_cast<InputGroup*>(rows[row]) + first / 32);
    }
  }
}

Product Operand::product(const Matrix& matrix, int count, float* out, int64_t out_stride, int first,
                         const int32_t* order) const {
  const Scratch<std::byte>& rows = forms_[static_cast<int>(form_for(kernels_, matrix.type))];
  return {matrix, {rows[first], rows.stride(), count, order}, out, out_stride};
}

}  // namespace terrace::cpu
