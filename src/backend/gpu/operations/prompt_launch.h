#pragma once

// Choosing the geometry of a prompt product.

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/amd_arguments.h"
#include "backend/gpu/kernels/wide_arguments.h"

namespace terrace::gpu {

template <class Geometry, class Task>
void launch_parts(Context& context, const Stage& stage, const Task& task, int tiles, int teams_per_tile, int batches) {
  const Grid grid{ceil_div(tiles, Geometry::kTeams / teams_per_tile), batches,
                  ceil_div(std::min(task.x.count, kPromptRows), Geometry::kRows)};
  context.launch(stage, kernels::InParts<Task, Geometry>{task, context.runtime().chip().matrices}, grid,
                 Geometry::kSharedBytes);
}

/// `launch_prompt_product` for AMD chips. Small blocks suit batches that most often fill only one or two of them.
template <class Task>
void launch_in_parts(Context& context, const Stage& stage, const Task& task, int tiles, int teams_per_tile,
                     int batches) {
  if (2 * task.x.count <= 3 * kernels::SmallParts::kRows * batches) {
    launch_parts<kernels::SmallParts>(context, stage, task, tiles, teams_per_tile, batches);
  } else {
    launch_parts<kernels::LargeParts>(context, stage, task, tiles, teams_per_tile, batches);
  }
}

inline int inputs_of(const kernels::PromptProduct& task) { return task.stack.parts[0].inputs; }
inline int inputs_of(const kernels::PromptGated& task) { return task.parts[0].inputs; }
inline int inputs_of(const kernels::HyperMix& task) { return task.up.inputs; }

/// Launches a prompt product whose blocks each make `tiles` over `teams_per_tile` tiles of the result.
template <class Task>
void launch_prompt_product(Context& context, const Stage& stage, const Task& task, int tiles, int teams_per_tile,
                           int batches) {
  if (context.runtime().chip().amd) return launch_in_parts(context, stage, task, tiles, teams_per_tile, batches);
  const auto grid = [&](int teams) { return Grid{ceil_div(tiles, teams / teams_per_tile), batches}; };
  const auto stage_bytes = [](int teams) { return size_t{2} * kSpanValues * (kPromptRows + teams * kTileRows); };
  if (!context.runtime().chip().wide_kernels) {
    return context.launch(stage, task, grid(Task::kMaxTeams), stage_bytes(Task::kMaxTeams));
  }
  // Two small blocks on a multiprocessor hide each other's start and end, which matters when rows are short.
  constexpr int kLongSpans = 8, kManyBlocks = 128;
  const bool large = inputs_of(task) >= kSpanValues * kLongSpans && grid(8).x * batches >= kManyBlocks;
  const int teams = large ? 8 : 4;
  const kernels::Wide<Task> wide{.task = task, .stages = large ? 2 : 1};
  context.launch(stage, wide, grid(teams), wide.stages * stage_bytes(teams) + wide.kCodebookBytes + 16, teams);
}

}  // namespace terrace::gpu
