#pragma once

// Every kernel that only prompts use, for a runtime to compile.

#include "backend/gpu/kernels/attention.h"
#include "backend/gpu/kernels/prompt_attention.h"
#include "backend/gpu/kernels/prompt_delta_net.h"
#include "backend/gpu/kernels/prompt_mixture.h"
#include "backend/gpu/kernels/prompt_products.h"
#include "backend/gpu/kernels/prompt_reads.h"

#ifdef TERRACE_AMD
#include "backend/gpu/kernels/amd_prompt_core.h"
#endif

namespace terrace::gpu::kernels {

#ifdef TERRACE_AMD
template <class... Tasks>
using InBothParts = List<InParts<Tasks, SmallParts>..., InParts<Tasks, LargeParts>...>;

using ForThisVendor = InBothParts<PromptProduct, PromptGated, HyperMix>;
#else
using ForThisVendor = List<PromptProduct, PromptGated, HyperMix, Flash<256>, Coded<Flash<256>>>;
#endif

using PromptTiled = List<DeltaPrepare, DeltaScan, ScoreTiles, Flash<128>, Coded<Flash<128>>>;

using AllPrompt = decltype(ForThisVendor{} + PromptTiled{} +
                           List<HyperActivate, DeltaFinish, MarkKeys, Route, BatchPairs, PlacePairs, MixExperts>{});

/// Those that `matrix=on` replaces with a second build.
using Tiled = decltype(PromptTiled{} + List<Attend, Versatile<Attend>>{});

}  // namespace terrace::gpu::kernels
