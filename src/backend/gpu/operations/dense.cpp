#include "backend/gpu/operations/dense.h"

#include "backend/gpu/kernels/dense_arguments.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

using kernels::DenseProduct;

bool is_dense(const Context& context, std::span<const Matrix> matrices) {
  return context.runtime().chip().map_array != nullptr &&
         std::ranges::all_of(matrices, [](const Matrix& matrix) { return matrix.type == TensorType::F16; });
}

/// About how many clock cycles the busiest pair takes. A span costs the most of its products, of reading their operands
/// and of bringing them.
int64_t estimate_cycles(const DenseProduct& task, int spans, int pairs) {
  constexpr int kBytesPerCycle = 52, kCyclesPerJob = 600, kResultsPerCycle = 8;
  const int products = task.crews() * 4 * std::max(task.batch_rows / 2, 16 + task.batch_rows / 4);
  const int copies = (task.input_bytes() + task.weight_bytes()) / kBytesPerCycle;
  const int ends = kCyclesPerJob + task.batch_rows * task.tiles * kTileRows / kResultsPerCycle;
  return ceil_div(task.batches * task.column_pairs, pairs) * (int64_t{spans} * std::max(products, copies) + ends);
}

/// Chooses the jobs that leave the fewest multiprocessors idle: a single tile for a short query, which must stream the
/// weights through all of them, and for a large step the batch that fills the last turn.
DenseProduct cut_into_jobs(const DenseProduct& whole, int spans, int pairs) {
  DenseProduct task = whole, best{};
  for (task.tiles = 4; task.tiles >= (task.gated ? 2 : 1); task.tiles /= 2) {
    task.column_pairs = ceil_div(task.columns, 2 * task.job_columns());
    for (const int batch_rows : DenseProduct::kBatchRows) {
      task.batch_rows = batch_rows;
      task.batches = ceil_div(task.rows, task.batch_rows);
      if (best.tiles == 0 || estimate_cycles(task, spans, pairs) < estimate_cycles(best, spans, pairs)) best = task;
    }
  }
  return best;
}

/// `weights` has the three axes within a run of eight inputs of a tile.
void launch_jobs(Context& context, const Stage& stage, const DenseProduct& whole, const Matrix& first,
                 ArrayLayout weights, const Operand& x) {
  // Small spans share a stage, and so its barriers.
  constexpr int kMostDepth = 4, kWantedStageBytes = 24 << 10;
  const Chip& chip = context.runtime().chip();
  const int pairs = chip.multiprocessors / 2, spans = ceil_div(first.inputs, +DenseProduct::kSpan);
  DenseProduct task = cut_into_jobs(whole, spans, pairs);
  task.depth =
      std::clamp(kWantedStageBytes / (task.input_bytes() + task.weight_bytes()), 1, std::min(kMostDepth, spans));
  task.rounds = ceil_div(spans, task.depth);
  task.stages = DenseProduct::kMostStages;
  while (task.shared_bytes() > static_cast<int>(chip.shared_bytes)) --task.stages;

  weights.axes[3] = {task.columns / kTileRows, task.job_columns() / kTileRows, first.tile_bytes};
  weights.axes[4] = {first.inputs / 8, task.depth * DenseProduct::kSpan / 8, kTileRows * 16};
  const ArrayLayout inputs{
      x.input.halves,
      2,
      {{{first.inputs, DenseProduct::kSpan, 2}, {x.rows, task.batch_rows / 2, int64_t{2} * first.inputs}}},
      true};
  if (!chip.map_array(weights, task.weights) || !chip.map_array(inputs, task.inputs)) {
    fail("the driver cannot describe a matrix of {} by {} to the copy engine; try --policy tuned=off", first.inputs,
         task.columns);
  }
  context.launch(stage, task, {2 * std::min(pairs, task.batches * task.column_pairs)}, task.shared_bytes(),
                 4 * task.crews() + 1);
}

}  // namespace

bool launch_dense(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x, const Columns& out,
                  float scale) {
  if (!is_dense(context, parts(stack))) return false;
  constexpr int kRunValues = kTileRows * 8;
  const ArrayLayout weights{
      stack.parts[0].tiles, 5, {{{kRunValues, kRunValues, 2}, {1, 1, 2 * kRunValues}, {1, 1, 2 * kRunValues}}}, false};
  launch_jobs(context, stage, {.rows = x.rows, .columns = stack_width(stack), .scale = scale, .out = out},
              stack.parts[0], weights, x);
  return true;
}

bool launch_dense_gated(Context& context, const Stage& stage, const Matrix& gate, const Matrix& up, const Operand& x,
                        const Input& out, float scale) {
  if (!is_dense(context, std::array{gate, up})) return false;
  constexpr int kGroupValues = 8 * 8, kGroups = kTileRows / 8;
  const ArrayLayout weights{
      gate.tiles,
      5,
      {{{kGroupValues, kGroupValues, 2}, {2, 2, up.tiles - gate.tiles}, {kGroups, kGroups, 2 * kGroupValues}}},
      false};
  launch_jobs(context, stage,
              {.rows = x.rows, .columns = out.width, .gated = true, .scale = scale, .halves = out.halves}, gate,
              weights, x);
  return true;
}

}  // namespace terrace::gpu
