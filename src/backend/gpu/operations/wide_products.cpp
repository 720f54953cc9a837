#include "backend/gpu/operations/wide_products.h"

#include <bit>

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {
namespace {

using kernels::Ending;
using kernels::WideGeometry;
using kernels::WideWork;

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

/// What an expert's item costs besides its rows, in rows.
int fixed_cost(bool direct) { return direct ? 112 : 304; }

/// About the clocks of one step. Unpacking takes a team so long whatever the rows.
int step_cost(const WideGeometry& geometry, bool direct) {
  const int products = geometry.tiles * geometry.rows;
  if (direct) return products + 32 * geometry.tiles;
  return geometry.tall() ? products + 300 : products / 2 + 1200;
}

/// The two squads that take a tall item's spans in turn need whole pairs of spans, and room for three stages.
bool can_be_tall(const WideWork& work) {
  return work.ending == Ending::floats && !is_direct(work) && work.stack.parts[0].inputs % (2 * kSpanValues) == 0 &&
         most_codebook_bytes(work.stack) <= 2048;
}

std::vector<WideGeometry> geometries_for(const WideWork& work) {
  if (work.x.batches != nullptr) return {{8, kPromptRows}};
  if (work.ending == Ending::mixed) return {{4, kPromptRows}};
  std::vector<WideGeometry> all;
  if (work.ending != Ending::activated) all = {{8, 128}, {8, 112}, {8, 96}, {8, 80}, {8, 64}, {8, 32}};
  if (work.ending != Ending::gated) all.insert(all.end(), {{4, 128}, {4, 96}, {4, 64}, {4, 32}});
  if (can_be_tall(work)) all.insert(all.end(), {{4, 256}, {4, 224}, {4, 192}});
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
    return waves * step_cost(geometry, is_direct(work));
  });
}

/// The stages get what the unpackers' rooms and the codebooks leave.
void divide_shared_memory(WideWork& work, int bytes, bool direct) {
  int codebook_bytes = 0;
  for (int index = 0; index < work.stack.count; ++index) {
    const Matrix& part = work.stack.parts[index];
    if (part.quantised() && !direct) work.room_bytes = std::max(work.room_bytes, 2 * part.span_bytes);
    const auto owner = std::ranges::find(work.stack.parts, part.codebook, &Matrix::codebook) - work.stack.parts;
    work.codebooks_at[index] = owner < index ? work.codebooks_at[owner] : codebook_bytes;
    if (owner == index) codebook_bytes += part.codebook_bytes;
  }
  const int other_bytes = WideWork::kSpareBytes + 8 * work.room_bytes + codebook_bytes;
  work.stages = std::min((bytes - other_bytes) / work.stage_bytes(), +WideWork::kMostStages);
  work.shared_bytes = work.spare_at() + other_bytes;
  for (int& at : work.codebooks_at) at += work.shared_bytes - codebook_bytes;
}

}  // namespace

void launch_wide(Context& context, const Stage& stage, WideWork work) {
  const Chip& chip = context.runtime().chip();
  const bool direct = is_direct(work);
  work.geometry = choose_geometry(context, work);
  work.groups = count_groups(work, work.geometry.tiles);
  work.fixed_cost = fixed_cost(direct);
  if (work.x.batches == nullptr) {
    work.batches = ceil_div(work.x.count, work.geometry.rows);
    // The smaller operand is read again and again, from the cache.
    work.batches_first = stack_bytes(work.stack) > int64_t{2} * work.x.count * work.stack.parts[0].inputs;
  }
  const Matrix& first = work.stack.parts[0];
  work.tile_step_bytes = direct && first.quantised() ? first.span_bytes / 2 : kTileRows * WideWork::kLineBytes;
  divide_shared_memory(work, static_cast<int>(chip.shared_bytes), direct);

  const Grid grid{static_cast<int>(std::min<int64_t>(int64_t{work.groups} * work.batches, chip.multiprocessors))};
  if (direct) {
    context.launch(stage, kernels::WideDirect{.work = work}, grid, work.shared_bytes);
  } else {
    context.launch(stage, kernels::WideUnpacked{.work = work}, grid, work.shared_bytes);
  }
}

}  // namespace terrace::gpu
