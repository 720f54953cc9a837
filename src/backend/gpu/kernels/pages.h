#pragma once

#include "backend/gpu/kernels/page_arguments.h"
#include "backend/gpu/kernels/quads.h"

namespace terrace::gpu::kernels {

TERRACE_DEVICE void run(const CopyPages& task, std::byte* /*shared*/) {
  await_inputs();
  const ops::PageCopy copy = task.copies[block_x()];
  const auto start = [&](int32_t page) {
    const bool is_own = page >= task.scratch_pages;
    const KvCache cache = is_own ? task.own : task.scratch;
    const int32_t index = is_own ? page - task.scratch_pages : page;
    return (block_z() == 0 ? cache.keys : cache.values) + cache.offset(&index, block_y(), copy.first);
  };
  const uint16_t* from = start(copy.from);
  uint16_t* to = start(copy.to);
  for (int at = 8 * thread(); at < copy.count * task.own.head_size; at += 8 * threads()) {
    store(to + at, load<Words4>(from + at));
  }
}

}  // namespace terrace::gpu::kernels
