#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "contract/random_weights.h"
#include "ops/device.h"

namespace terrace::contract {

/// How much of the contract is checked. Each form includes the one before.
enum class Form { brief, quick, full };

/// How a path of a device multiplies.
enum class Arithmetic {
  fp64,
  exact,   ///< that of ops/exact.h
  halves,  ///< weights and activations rounded to f16, activations with saturation; sums in fp32, perhaps truncated
};

/// A result, and how far from it a kernel may be. With no allowance the bits must match.
struct Bounded {
  double value = 0, allowance = 0;
};

/// An operation on a device, with the rows that it reads and those that it writes.
struct Operation {
  struct Input {
    ops::Rows rows;
    std::optional<TensorType> multiplied_by;        ///< if a product takes it as it is
    std::function<ops::Vector(int seed)> generate;  ///< instead of random values
  };
  struct Output {
    std::string name;
    ops::Rows rows;
  };

  std::function<void(const ops::Step&)> apply;
  std::vector<Input> inputs;
  /// Only an input that is also an output may change, or one that is left `unspecified`.
  std::vector<Output> outputs;
  std::vector<ops::Rows> unspecified;
  std::shared_ptr<ops::Head> head;
  MatrixView head_weights;
  MatrixView embeddings, ngrams;  ///< tables from which the tokens take their entries
  /// Takes draft steps, in which a row's h is the first input of the row before it, or its own at position 0.
  bool draft = false;
  bool only_best = false;  ///< of its logits only the best counts, since a shortlist may lack any other
  /// Each element of the only output, for a row of the only input. Empty for an arithmetic that has no such promise.
  std::function<std::vector<Bounded>(std::span<const float> x, Arithmetic)> formula;
};

/// How far a row may be from the reference's, as a share of its length. Rounding a group to int8 costs about 0.6% and
/// a cache in f16 about 0.05%; a block rounds several times over, and its gates magnify the error.
inline constexpr double kInt8Tolerance = 0.04, kFloatTolerance = 0.003;

/// A GPU's prompt path keeps some results in bf16, at about 0.2% a time.
inline constexpr double kHalvesTolerance = 0.015;

struct Case {
  std::string name;
  std::function<Operation(ops::Device&, RandomWeights&)> make;
  double tolerance = kInt8Tolerance;
  int tokens = 11;
  int decoded = 11;            ///< on the decode path, the tokens before these last ones are read as a prompt
  int near_ties = 0;           ///< rows that may miss the tolerance because rounding changed a selection
  int non_finite_tokens = 5;   ///< the length of a sequence that has a non-finite value near its end
  bool rounded_inputs = true;  ///< inputs are exact in int8 groups and in bf16, so that devices make the same choices
  bool cancels = false;        ///< its formula tells fp32 sums from narrower ones
  bool cpu_only = false;       ///< has a shape that GPU kernels need not serve
  bool large = false;          ///< would take the simulator minutes
  std::vector<int> prompt_cuts = {1, 2, 14, 33, 3, 67};
  ops::KvType kv = ops::KvType::f16;
  int resident_tokens = 0;  ///< if not 0 it is for GPUs, and must give the same bytes as with 0

  /// The shortest form that checks its results, and the shortest that takes it through every gate.
  Form results_from = Form::full, gates_from = Form::full;
};

}  // namespace terrace::contract
