#pragma once

#include <optional>

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/held_arguments.h"

namespace terrace::gpu {

/// Launches the products of a decode step's chosen experts, held if the chip and the types allow it.
class DecodeMixture {
 public:
  DecodeMixture(Context& context, const kernels::DecodeExperts& experts, int rows);

  void multiply_up(const Input& x) const;
  void multiply_down(const Columns& y) const;

 private:
  template <class Kernel>
  struct Plan {
    Kernel kernel;
    int shared_bytes;
  };

  std::optional<Plan<kernels::HeldExpertsUp>> plan_held_up() const;
  std::optional<Plan<kernels::HeldDownPlan>> plan_held_down() const;
  bool fits(int shared_bytes) const;

  Context& context_;
  const kernels::DecodeExperts& experts_;
  int rows_;
  std::optional<Plan<kernels::HeldExpertsUp>> held_up_;
};

}  // namespace terrace::gpu
