#include "backend/gpu/operations/wide_products.h"

#include <bit>

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {
namespace {

using kernels::Ending;
using kernels::WideGeometry;
using kernels::WideWork;

constexpr int kMostWideCodebookBytes = 16 << 10;
/// Shared memory beyond this would take from the first-level cache, through which unpacked weights pass.
constexpr int kUnpackedStages = 4;

bool is_direct(const WideWork& work) {
  const bool experts = work.ending == Ending::gated || work.ending == Ending::bf16;
  return std::ranges::all_of(parts(work.stack), [&](const Matrix& part) {
    return part.type == (experts ? TensorType::Q2_0 : TensorType::BF16);
  });
}

int count_groups(const WideWork& work, int tiles) {
  if (work.ending == Ending::gated || work.ending == Ending::mixed) return ceil_div(work.out.width, 4 * kTileRows);
  return ceil_div(work.stack.tiles, tiles);
}

/// What an item costs besides its rows, in rows, for each four tiles. Unpacking takes as long for four as for eight.
int fixed_cost(const WideWork& work, int tiles) { return is_direct(work) ? 32 : 768 / tiles; }

std::vector<WideGeometry> geometries_for(const WideWork& work) {
  if (work.x.batches != nullptr) return {{8, kPromptRows}};
  if (work.ending == Ending::mixed) return {{4, kPromptRows}};
  std::vector<WideGeometry> all;
  if (work.ending != Ending::activated) all = {{8, 128}, {8, 112}, {8, 96}, {8, 80}, {8, 64}, {8, 32}};
  if (work.ending != Ending::gated) all.insert(all.end(), {{4, 128}, {4, 96}, {4, 64}, {4, 32}});
  return all;
}

/// By default, the geometry whose busiest block ends first.
WideGeometry choose_geometry(const Context& context, const WideWork& work) {
  const std::vector<WideGeometry> all = geometries_for(work);
  if (all.size() == 1) return all[0];
  const int way = context.way("wide_product",
                              {work.stack.tiles, work.stack.parts[0].inputs, std::bit_ceil<unsigned>(work.x.count),
                               static_cast<int>(work.ending), static_cast<int>(parts(work.stack).back().type)},
                              static_cast<int>(all.size()) + 1);
  if (way > 0) return all[way - 1];
  return std::ranges::min(all, {}, [&](const WideGeometry& geometry) {
    const int64_t items = int64_t{count_groups(work, geometry.tiles)} * ceil_div(work.x.count, geometry.rows);
    const int64_t waves = ceil_div<int64_t>(items, context.runtime().chip().multiprocessors);
    return waves * geometry.tiles * (geometry.rows + fixed_cost(work, geometry.tiles));
  });
}

}  // namespace

void launch_wide(Context& context, const Stage& stage, WideWork work) {
  const Chip& chip = context.runtime().chip();
  const bool direct = is_direct(work);
  work.geometry = choose_geometry(context, work);
  work.groups = count_groups(work, work.geometry.tiles);
  work.fixed_cost = fixed_cost(work, work.geometry.tiles);
  if (work.x.batches == nullptr) {
    work.batches = ceil_div(work.x.count, work.geometry.rows);
    // The smaller operand is read again and again, from the cache.
    work.batches_first = stack_bytes(work.stack) > int64_t{2} * work.x.count * work.stack.parts[0].inputs;
  }
  const Matrix& coded = *std::ranges::max_element(parts(work.stack), {}, &Matrix::codebook_bytes);
  if (coded.codebook_bytes <= kMostWideCodebookBytes) {
    work.codebook = coded.codebook;
    work.codebook_bytes = coded.codebook_bytes;
  }
  const Matrix& first = work.stack.parts[0];
  work.tile_step_bytes = direct && first.quantised() ? first.span_bytes / 2 : kTileRows * WideWork::kLineBytes;
  const int room = static_cast<int>(chip.shared_bytes) - WideWork::kSpareBytes - work.codebook_bytes;
  work.stages = std::min(room / work.stage_bytes(), direct ? WideWork::kMostStages : kUnpackedStages);

  const Grid grid{static_cast<int>(std::min<int64_t>(int64_t{work.groups} * work.batches, chip.multiprocessors))};
  if (direct) {
    context.launch(stage, kernels::WideDirect{.work = work}, grid, work.shared_bytes());
  } else {
    context.launch(stage, kernels::WideUnpacked{.work = work}, grid, work.shared_bytes());
  }
}

}  // namespace terrace::gpu
