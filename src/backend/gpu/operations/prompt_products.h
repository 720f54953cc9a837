#pragma once

// The products of products.h on the prompt path.

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {

void multiply_prompt(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x,
                     const Columns& out);

void multiply_prompt_gated(Context& context, const Stage& stage, const Matrix& gate, const Matrix& up, const Operand& x,
                           const Input& out);

}  // namespace terrace::gpu
