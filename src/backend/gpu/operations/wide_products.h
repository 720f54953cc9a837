#pragma once

#include "backend/gpu/context.h"
#include "backend/gpu/kernels/wide_arguments.h"

namespace terrace::gpu {

/// Chooses the kernel and the geometry for `work`, whose members up to `streams` are set, as is `batches` for experts.
void launch_wide(Context& context, const Stage& stage, kernels::WideWork work);

}  // namespace terrace::gpu
