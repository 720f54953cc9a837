#pragma once

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/arguments.h"

namespace terrace::gpu {

/// A prompt's rows are scored in batches, so that long contexts need little memory for it.
int rows_scored_at_once(const Context& context, int blocks);

/// Selects blocks for a prompt step's prepared rows, and attends to them.
void attend_prompt(Context& context, const ops::Step& step, const kernels::AttentionLayer& layer, const Columns& scores,
                   const Input& out);

}  // namespace terrace::gpu
