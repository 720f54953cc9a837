#pragma once

#include "backend/gpu/host_cache.h"

namespace terrace::gpu {

/// The buffers in which a prompt's rows choose their keys.
struct PromptSelection {
  Columns scores;
  int scored_rows = 0;  ///< at once
  uint32_t* marks = nullptr;
};

PromptSelection lay_out_selection(const Context& context, Workspace& workspace, const kernels::IndexerLayer& indexer);

/// Selects blocks for a prompt step's prepared rows, and attends to them. `host` is null unless it has the pages.
void attend_prompt(Context& context, const ops::Step& step, const kernels::AttentionLayer& layer,
                   const PromptSelection& selection, HostCache* host, const Input& out);

}  // namespace terrace::gpu
