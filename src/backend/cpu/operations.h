#pragma once

#include <cmath>
#include <memory>
#include <string_view>

#include "backend/cpu/context.h"
#include "ops/device.h"

namespace terrace::cpu {

class Routing;

std::unique_ptr<ops::Read> make_operation(Context& context, const ops::NormWeights& weights);
std::unique_ptr<ops::Read> make_operation(Context& context, const ops::HyperWeights& weights);
std::unique_ptr<ops::Injection> make_operation(Context& context, const ops::NgramWeights& weights);
std::unique_ptr<ops::Block> make_operation(Context& context, const ops::DeltaNetWeights& weights);
std::unique_ptr<ops::Block> make_operation(Context& context, const ops::AttentionWeights& weights);
std::unique_ptr<ops::Block> make_operation(Context& context, const ops::FeedForwardWeights& weights);
std::unique_ptr<ops::Block> make_operation(Context& context, const ops::MixtureWeights& weights, Routing& routing);
std::unique_ptr<ops::Join> make_operation(Context& context, const ops::JoinWeights& weights);

/// Those of an instruction set, or of the fastest if none is named.
const Kernels& kernels_for(std::string_view instruction_set);

/// What every operation starts from.
class Operation {
 protected:
  explicit Operation(Context& context) : context_(context), kernels_(context.kernels), layout_(context.workspace) {}

  /// Room for `width` values in each row of a step.
  Scratch<float> step_rows(int width) { return layout_.take(context_.capacity.rows, width); }
  Operand step_operand(int width, std::initializer_list<TensorType> types) {
    return {context_, layout_, context_.capacity.rows, width, types};
  }

  /// Sets `operand` from the step's rows of `x`.
  void prepare(const ops::Step& step, const ops::Rows& x, const Operand& operand) const {
    context_.for_rows(step.rows(), x.width, [&](int row) { operand.set(row, x.values + int64_t{row} * x.width); });
  }

  /// Calls `task(run, its first row, part, thread)` for `parts` parts of each run, on all threads.
  template <class Task>
  void for_runs(const ops::Step& step, int parts, const Task& task) const {
    context_.for_each(std::ssize(step.runs) * parts, [&](int index, int thread) {
      int first_row = 0;
      for (int r = 0; r < index / parts; ++r) first_row += step.runs[r].count;
      task(step.runs[index / parts], first_row, index % parts, thread);
    });
  }

  Context& context_;
  const Kernels& kernels_;
  ScratchLayout layout_;
};

inline float* row_of(const ops::Rows& rows, int row) { return rows.values + int64_t{row} * rows.width; }

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// A key that sorts a higher score first, and among equal scores the lower index, which is its low half. NaN comes
/// first whatever its sign, so that a selection does not hide it.
inline uint64_t rank(float score, int index) {
  const uint32_t word = score == score ? bits_of(score + 0.0F) : 0x7fffffffU;
  return uint64_t{word >> 31 != 0 ? word : word ^ 0x7fffffffU} << 32 | static_cast<uint32_t>(index);
}

}  // namespace terrace::cpu
