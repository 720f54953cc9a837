#pragma once

#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu::kernels {

/// `AttentionPrepare` for a prompt of a layer like Qwen3's. A lane holds four values of a head, so a team finds its
/// row's angles once for all the heads that it takes, and needs no shared memory. Grid: (row).
struct PrepareWholeHeads : Bounds<4, 4> {
  static constexpr const char* kName = "prepare_whole_heads";
  static constexpr int kSize = 128;
  AttentionLayer layer;

  static bool serves(const AttentionLayer& layer) {
    return layer.cache.head_size == kSize && layer.rope.count == kSize / 2 && !layer.rope.adjacent && !layer.gated &&
           layer.query_norm != nullptr && layer.key_norm != nullptr && layer.indexer.heads == 0 && !layer.cache.coded;
  }
};

}  // namespace terrace::gpu::kernels
