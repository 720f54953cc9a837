#include "backend/gpu/operations/held.h"

#include "backend/gpu/kernels/held_arguments.h"

namespace terrace::gpu {
namespace {

/// Of inputs that a matrix instruction takes.
constexpr int kStepColumns = 16;

/// `layout` is a `HeldSlice` or a `HeldHyper`.
template <class Task, class Layout>
bool launch(Context& context, const Stage& stage, const Task& task, const Layout& layout, Grid grid, int teams) {
  const Chip& chip = context.runtime().chip();
  const int fixed_bytes = kernels::kCopierBytes + layout.weight_bytes();
  const int fitting = (static_cast<int>(chip.shared_bytes) - fixed_bytes) / layout.row_bytes();
  if (!chip.held_kernels || teams > kernels::kMostHeldTeams || fitting < 1) return false;
  const int passes = ceil_div(task.rows, std::min(fitting, ops::kMaxWindow)), pass_rows = ceil_div(task.rows, passes);
  const auto launch_as = [&]<int kRows>() {
    const kernels::Held<Task, kRows> held{.task = task, .pass_rows = pass_rows};
    context.launch(stage, held, grid, fixed_bytes + pass_rows * layout.row_bytes(), teams);
  };
  task.rows == 1 ? launch_as.template operator()<1>() : launch_as.template operator()<ops::kMaxWindow>();
  return true;
}

template <class Task>
bool has_held_shape(const Task& task) {
  using Shape = kernels::HeldHyper;
  return task.streams.count == Shape::kStreams && task.streams.width == Shape::kWidth &&
         task.slices.rank == Shape::kRank;
}

}  // namespace

bool launch_held(Context& context, const Stage& stage, const kernels::HyperDown& task) {
  const kernels::HeldSlice slice{task.streams.width / kernels::HyperSlices::kPerStream};
  const Grid grid{task.stack.tiles, 1, task.streams.count * kernels::HyperSlices::kPerStream};
  return has_held_shape(task) && is_bf16(task.stack) && launch(context, stage, task, slice, grid, slice.teams());
}

bool launch_held(Context& context, const Stage& stage, const kernels::HyperUp& task) {
  return has_held_shape(task) && task.up.type == TensorType::BF16 &&
         launch(context, stage, task, kernels::HeldHyper{}, {task.streams.width / kTileRows}, kernels::kMostHeldTeams);
}

bool launch_held_product(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x,
                         const Columns& out, int planes) {
  if (planes != kernels::RouterLogits::kMostPlanes || !is_bf16(stack) || x.source != nullptr ||
      x.input.width % (planes * kStepColumns) != 0) {
    return false;
  }
  const kernels::HeldSlice slice{x.input.width / planes};
  const kernels::DecodeProduct task{.stack = stack, .x = x.input, .rows = x.rows, .planes = planes, .out = out};
  return launch(context, stage, task, slice, {stack.tiles, 1, planes}, slice.teams());
}

}  // namespace terrace::gpu
