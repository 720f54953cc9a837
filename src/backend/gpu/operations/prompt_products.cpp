#include "backend/gpu/operations/prompt_products.h"

#include "backend/gpu/operations/prompt_launch.h"

namespace terrace::gpu {

void multiply_prompt(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x,
                     const Columns& out) {
  const kernels::PromptProduct task{.stack = stack, .x = {x.input.halves, x.rows, x.source}, .out = out};
  launch_prompt_product(context, stage, task, stack.tiles, 1, ceil_div(x.rows, kPromptRows));
}

void multiply_prompt_gated(Context& context, const Stage& stage, const Matrix& gate, const Matrix& up, const Operand& x,
                           const Input& out) {
  const kernels::PromptGated task{.parts = {gate, up}, .x = {x.input.halves, x.rows}, .out = out};
  launch_prompt_product(context, stage, task, gate.tile_count(), 2, ceil_div(x.rows, kPromptRows));
}

}  // namespace terrace::gpu
