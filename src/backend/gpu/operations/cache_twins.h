#pragma once

// Launching an attention kernel, or its twin for the layer's kind of cache.

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/cache_arguments.h"

namespace terrace::gpu {

template <class Task>
void launch_for(const KvCache& cache, Context& context, const Stage& stage, const Task& task, Grid grid,
                size_t shared_bytes, int teams = Task::kMaxTeams) {
  if (cache.coded) return context.launch(stage, kernels::Coded<Task>{task}, grid, shared_bytes, teams);
  context.launch(stage, task, grid, shared_bytes, teams);
}

template <class Task>
void launch_gathering(Context& context, const Stage& stage, const Task& task, const kernels::BlockSlots& slots,
                      Grid grid) {
  if (task.layer.cache.coded || slots.count > 0) {
    return context.launch(stage, kernels::Versatile<Task>{task, slots}, grid, task.shared_bytes());
  }
  context.launch(stage, task, grid, task.shared_bytes());
}

}  // namespace terrace::gpu
