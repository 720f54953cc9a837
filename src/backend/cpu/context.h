#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/memory.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "ops/regions.h"
#include "ops/step.h"

namespace terrace::cpu {

/// What the operations of one device share.
class Context {
 public:
  Context(const ops::Capacity& limits, int threads, const Kernels& table);

  /// A tiled copy, which is faster to multiply.
  Matrix load(const MatrixView& view);

  /// Lets `multiply` take `count` products without allocating.
  void reserve_products(size_t count) { plans_.reserve(count); }

  /// Computes products that do not depend on each other, on all threads.
  void multiply(std::span<const Product> products);
  void multiply(std::initializer_list<Product> products) { multiply({products.begin(), products.size()}); }

  /// Calls `task(index, thread)` for each index below `count`, on all threads.
  template <class Task>
  void for_each(int64_t count, const Task& task) {
    pool.for_each(count, std::cref(task));
  }

  /// Calls `task(row)` for rows of about `width` values each, in batches large enough to repay a thread.
  template <class Task>
  void for_rows(int rows, int width, const Task& task) {
    const int batch = ceil_div(8192, width);
    for_each(ceil_div(rows, batch), [&](int index, int /*thread*/) {
      for (int row = index * batch; row < std::min(rows, (index + 1) * batch); ++row) task(row);
    });
  }

  /// y = rms(x) * weights.
  void normalise(const float* x, const float* weights, float epsilon, float* y, int size) const;

  /// `each` values for every slot or page of `regions`.
  template <class T>
  T* keep(ops::Regions& regions, int64_t each) {
    return regions.add(arena.allocate<T>(regions.count() * each), each);
  }

  const ops::Capacity capacity;
  const Kernels& kernels;
  ThreadPool pool;
  Arena arena;
  Workspace workspace;
  ops::Kept kept{ops::Regions(capacity.sequences), ops::Regions(capacity.pages)};

 private:
  /// How a product is cut into tasks.
  struct Plan {
    int64_t first_task;
    int rows, inputs;  ///< in each task
  };

  std::vector<Plan> plans_;
};

Matrix in_place(const MatrixView& view);

/// The latest rows of each slot. It has room for a decode window more than is read, so guesses overwrite nothing.
class History {
 public:
  History(Context& context, int rows_read, int width)
      : length_(rows_read + ops::kMaxWindow),
        width_(width),
        values_(context.keep<float>(context.kept.slots, int64_t{length_} * width)) {}

  int length() const { return length_; }
  float* at(int slot, int position) const { return values_ + (int64_t{slot} * length_ + position % length_) * width_; }

 private:
  int length_, width_;
  float* values_;
};

/// The inputs of some matrices, in each form that they want.
class Operand {
 public:
  Operand(const Context& context, ScratchLayout& layout, int64_t rows, int width,
          std::initializer_list<TensorType> types);

  void set(int row, const float* values) const { set(row, values, 0, width_); }
  /// Sets `count` values of a row, from `first` on. Quantised types want whole groups.
  void set(int row, const float* values, int first, int count) const;

  /// out = matrix·(`count` rows from `first`, or those that `order` lists).
  Product product(const Matrix& matrix, int count, float* out, int64_t out_stride, int first = 0,
                  const int32_t* order = nullptr) const;
  Product product(const Matrix& matrix, int count, const Scratch<float>& out) const {
    return product(matrix, count, out[0], out.stride());
  }

 private:
  const Kernels& kernels_;
  int width_;
  Scratch<std::byte> forms_[3];  ///< by `InputForm`; a stride of 0 marks one that is not wanted
};

}  // namespace terrace::cpu
