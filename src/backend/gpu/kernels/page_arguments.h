#pragma once

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

/// Makes an encoder's copies between pages. Grid: (copy, cached head, keys or values).
struct CopyPages : Bounds<8> {
  static constexpr const char* kName = "copy_pages";
  const ops::PageCopy* copies;
  KvCache scratch, own;
  int scratch_pages;
};

}  // namespace terrace::gpu::kernels
