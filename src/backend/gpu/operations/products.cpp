#include "backend/gpu/operations/products.h"

#include "backend/gpu/kernels/cuda_arguments.h"
#include "backend/gpu/operations/dense.h"
#include "backend/gpu/operations/held.h"
#include "backend/gpu/operations/prompt_products.h"

namespace terrace::gpu {
namespace {

/// Enough teams to fill a large card, with room left for the next kernel to start beside them; then what
/// `terrace tune` tries in its place.
constexpr std::array kTeamsWanted = {2640, 660, 1320, 5280, 10560};
constexpr int kMostTeams = 24;
/// With more blocks than this, few of them start before their inputs exist.
constexpr int kMostEagerBlocks = 1024;
/// A block sends for all its weights at once, and more spans a team than this would overflow the cache.
constexpr int kMostDepth = 4;
constexpr int kMostCodebookBytes = 8 << 10;
constexpr int kMostSharedBytes = 96 << 10;
/// What riders may take, even if the other blocks need less.
constexpr int kRiderBytes = 12 << 10;

/// Small float matrices often ride along with a quantised one. The crew suits the largest.
const Matrix& largest_part(const MatrixStack& stack) {
  return *std::ranges::max_element(parts(stack), {}, &Matrix::bytes);
}

/// See kernels::DecodeProduct.
int count_riders(const MatrixStack& stack, int rows) {
  int riders = 0;
  while (rows > 1 && largest_part(stack).quantised() && !stack.parts[riders].quantised()) ++riders;
  return riders;
}

/// The same teams, for one row.
Crew rider_crew(const Crew& main, int spans) {
  Crew crew{.members = main.members, .depth = ceil_div(spans, main.members)};
  while (crew.depth > 1 && crew.shared_bytes() > std::max(main.shared_bytes(), kRiderBytes)) --crew.depth;
  crew.rounds = ceil_div(spans, crew.members * crew.depth);
  return crew;
}

void multiply_decode(Context& context, const Stage& stage, const MatrixStack& stack, const Operand& x,
                     const Columns& out, int planes) {
  const int riders = count_riders(stack, x.rows);
  const std::span<const Matrix> others = parts(stack).subspan(riders);
  const Crew crew = plan_crew(context, {.blocks = stack.tiles * planes,
                                        .spans = ceil_div(main_spans(stack), planes),
                                        .most_spans = ceil_div(most_spans(others), planes),
                                        .rows = x.rows,
                                        .codebook_bytes = most_codebook_bytes(stack),
                                        .cell_bytes = most_cell_bytes(others)});
  const kernels::DecodeProduct task{
      .stack = stack,
      .crew = crew,
      .rider_crew = riders > 0 ? rider_crew(crew, ceil_div(most_spans(parts(stack)), planes)) : crew,
      .rider_tiles = stack.first_tile[riders],
      .listed = x.tiles,
      .x = x.input,
      .x_rows = x.source,
      .rows = x.rows,
      .planes = planes,
      .out = out};
  const int blocks = stack.tiles + task.rider_tiles * (crew.rows - 1);
  const auto launch = [&](const auto& kernel) {
    context.launch(stage, kernel, {blocks, ceil_div(x.rows, crew.rows), planes},
                   std::max(crew.shared_bytes(), task.rider_crew.shared_bytes()), crew.teams());
    return true;
  };
  const auto launch_eager = [&]<class... Eager>(kernels::List<Eager...>) {
    return ((Eager::suits(crew) && launch(Eager{.task = task})) || ...);
  };
  if (!context.runtime().chip().eager_kernels || blocks > kMostEagerBlocks || !launch_eager(kernels::EagerKernels{}))
    launch(task);
}

}  // namespace

Crew plan_crew(const Context& context, const Workload& work) {
  Crew crew{.strands = work.strands,
            .rows = std::min(work.rows, ops::kMaxWindow),
            .codebook_bytes = work.codebook_bytes <= kMostCodebookBytes ? work.codebook_bytes : 0,
            .cell_bytes = work.cell_bytes};
  const Site::Sizes sizes{work.blocks, work.strands, work.spans, work.rows, work.codebook_bytes, work.cell_bytes};
  const int teams = kTeamsWanted[context.way("crew", sizes, kTeamsWanted.size())];
  const int wanted = std::max(teams / (work.blocks * work.strands), ceil_div(work.spans, kMostDepth));
  crew.members = std::max(1, std::min({wanted, work.spans, kMostTeams / work.strands}));
  crew.members = in_whole_waves(context.runtime().chip(), work.strands, crew.members);
  const int room = std::min(kMostSharedBytes, static_cast<int>(context.runtime().chip().shared_bytes)) -
                   work.other_shared_bytes - crew.rows * work.other_shared_bytes_per_row;
  crew.members = ceil_div(work.spans, ceil_div(work.spans, crew.members));
  const int spans = std::max(work.spans, work.most_spans);
  crew.depth = ceil_div(spans, crew.members);
  while (crew.depth > 1 && crew.shared_bytes() > room) --crew.depth;
  while (crew.members > 1 && crew.shared_bytes() > room) --crew.members;
  crew.rounds = ceil_div(spans, crew.members * crew.depth);
  return crew;
}

int most_spans(std::span<const Matrix> matrices) { return std::ranges::max(matrices, {}, &Matrix::spans).spans; }
int main_spans(const MatrixStack& stack) { return largest_part(stack).spans; }

int most_codebook_bytes(const MatrixStack& stack) {
  return std::ranges::max(parts(stack), {}, &Matrix::codebook_bytes).codebook_bytes;
}

int most_cell_bytes(std::span<const Matrix> matrices) {
  return std::ranges::max(matrices, {}, &Matrix::cell_bytes).cell_bytes();
}

bool is_bf16(const MatrixStack& stack) {
  return std::ranges::all_of(parts(stack), [](const Matrix& part) { return part.type == TensorType::BF16; });
}

int64_t stack_bytes(const MatrixStack& stack) {
  int64_t bytes = 0;
  for (const Matrix& part : parts(stack)) bytes += part.bytes();
  return bytes;
}

void multiply(Context& context, std::string_view stage, const MatrixStack& stack, const Operand& x, const Columns& out,
              int planes) {
  const Stage counted{stage, stack_bytes(stack)};
  if (context.capacity().encodes() && launch_dense(context, counted, stack, x, out)) return;
  if (x.input.halves != nullptr) return multiply_prompt(context, counted, stack, x, out);
  if (launch_held_product(context, counted, stack, x, out, planes)) return;
  multiply_decode(context, counted, stack, x, out, planes);
}

void multiply_gated(Context& context, std::string_view stage, const Matrix& gate, const Matrix& up, const Operand& x,
                    const Input& out) {
  const Stage counted{stage, gate.bytes() + up.bytes()};
  if (x.input.halves != nullptr) return multiply_prompt_gated(context, counted, gate, up, x, out);
  const Crew crew = plan_crew(context, {.blocks = gate.tile_count(),
                                        .strands = 2,
                                        .spans = std::max(gate.spans, up.spans),
                                        .rows = x.rows,
                                        .codebook_bytes = gate.codebook_bytes,
                                        .cell_bytes = std::max(gate.cell_bytes(), up.cell_bytes())});
  const kernels::DecodeGated task{.parts = {gate, up}, .crew = crew, .x = x.input, .rows = x.rows, .out = out};
  context.launch(counted, task, {gate.tile_count(), ceil_div(x.rows, crew.rows)}, crew.shared_bytes(), crew.teams());
}

}  // namespace terrace::gpu
