#pragma once

// Prompt products by kernels/dense_arguments.h. Each is false, and launches nothing, if the chip lacks that kernel or
// the matrices are not F16. The matrices must be one upload, and all rows are taken.

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {

/// out = scale * stack·x.
bool launch_dense(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x, const Columns& out,
                  float scale = 1);

/// out = scale * silu(gate·x) * up·x.
bool launch_dense_gated(Context& context, const Stage& stage, const Matrix& gate, const Matrix& up, const Operand& x,
                        const Input& out, float scale);

}  // namespace terrace::gpu
