#pragma once

// Launching products on the prompt path.

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {

namespace kernels {
struct PromptProduct;
struct PromptGated;
struct HyperMix;
}  // namespace kernels

/// The results are multiplied by `scale`.
void multiply_prompt(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x,
                     const Columns& out, float scale = 1);
void multiply_prompt_gated(Context& context, const Stage& stage, const Matrix& gate, const Matrix& up, const Operand& x,
                           const Input& out, float scale = 1);

/// In the form that suits the chip. `batches` counts those of `kPromptRows`, or of experts.
void launch_product(Context& context, const Stage& stage, const kernels::PromptProduct& task, int batches);
void launch_product(Context& context, const Stage& stage, const kernels::PromptGated& task, int batches);
void launch_product(Context& context, const Stage& stage, const kernels::HyperMix& task, int batches);

}  // namespace terrace::gpu
