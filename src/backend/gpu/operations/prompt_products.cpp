#include "backend/gpu/operations/prompt_products.h"

#include <bit>

#include "backend/gpu/kernels/amd_arguments.h"
#include "backend/gpu/operations/wide_products.h"

namespace terrace::gpu {
namespace {

using kernels::Ending;

template <class Geometry, class Task>
void launch_parts(Context& context, const Stage& stage, const Task& task, Grid grid) {
  grid.z = ceil_div(std::min(task.x.count, kPromptRows), Geometry::kRows);
  context.launch(stage, kernels::InParts<Task, Geometry>{task, context.runtime().chip().matrices}, grid,
                 Geometry::kSharedBytes);
}

/// A block makes its teams over `teams_per_tile` of the result's `tiles`.
template <class Task>
void launch_blocks(Context& context, const Stage& stage, const Task& task, const Matrix& matrix, int tiles,
                   int teams_per_tile, int batches) {
  static_assert(Task::kMaxTeams == kernels::SmallParts::kTeams);
  const Grid grid{ceil_div(tiles, Task::kMaxTeams / teams_per_tile), batches};
  if (!context.runtime().chip().amd) {
    return context.launch(stage, task, grid, size_t{2} * kSpanValues * (kPromptRows + Task::kMaxTeams * kTileRows));
  }
  const int way = context.way(Task::kName,
                              {tiles, matrix.inputs, std::bit_ceil<unsigned>(batches),
                               std::bit_ceil<unsigned>(task.x.count / batches), static_cast<int>(matrix.type)},
                              3);
  // Small blocks suit batches that most often fill only one or two of them.
  if (way == 0 ? 2 * task.x.count <= 3 * kernels::SmallParts::kRows * batches : way == 1) {
    launch_parts<kernels::SmallParts>(context, stage, task, grid);
  } else {
    launch_parts<kernels::LargeParts>(context, stage, task, grid);
  }
}

}  // namespace

void launch_product(Context& context, const Stage& stage, const kernels::PromptProduct& task, int batches) {
  if (!context.runtime().chip().wide_kernels) {
    return launch_blocks(context, stage, task, parts(task.stack).back(), task.stack.tiles, 1, batches);
  }
  launch_wide(context, stage,
              {.stack = task.stack,
               .x = task.x,
               .slot_offset = task.slot_offset,
               .ending = task.out_bf16 != nullptr ? Ending::bf16 : Ending::floats,
               .scale = task.scale,
               .out = {.values = task.out.values, .halves = task.out_bf16, .width = task.out.pitch},
               .batches = batches});
}

void launch_product(Context& context, const Stage& stage, const kernels::PromptGated& task, int batches) {
  if (!context.runtime().chip().wide_kernels) {
    return launch_blocks(context, stage, task, task.parts[0], task.parts[0].tile_count(), 2, batches);
  }
  launch_wide(context, stage,
              {.stack = stack_of({task.parts[0], task.parts[1]}),
               .x = task.x,
               .ending = Ending::gated,
               .scale = task.scale,
               .out = task.out,
               .batches = batches});
}

void launch_product(Context& context, const Stage& stage, const kernels::HyperMix& task, int batches) {
  if (!context.runtime().chip().wide_kernels || task.up.type != TensorType::BF16) {
    return launch_blocks(context, stage, task, task.up, task.out.width / kTileRows, task.streams, batches);
  }
  launch_wide(context, stage,
              {.stack = stack_of({task.up}),
               .x = task.x,
               .ending = Ending::mixed,
               .scale = 1 / static_cast<float>(task.streams),
               .out = task.out,
               .normalised = task.normalised,
               .streams = task.streams});
}

void multiply_prompt(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x,
                     const Columns& out, float scale) {
  const kernels::PromptProduct task{
      .stack = stack, .x = {x.input.halves, x.rows, x.source}, .out = out, .scale = scale};
  launch_product(context, stage, task, ceil_div(x.rows, kPromptRows));
}

void multiply_prompt_gated(Context& context, const Stage& stage, const Matrix& gate, const Matrix& up, const Operand& x,
                           const Input& out, float scale) {
  const kernels::PromptGated task{.parts = {gate, up}, .x = {x.input.halves, x.rows}, .out = out, .scale = scale};
  launch_product(context, stage, task, ceil_div(x.rows, kPromptRows));
}

}  // namespace terrace::gpu
