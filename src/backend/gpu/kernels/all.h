#pragma once

// Every kernel but those of all_prompt.h and tiers.h, for a runtime to compile.
// A kernel is `run(const Arguments&, std::byte* shared)`.

#include "backend/gpu/kernels/attention.h"
#include "backend/gpu/kernels/attention_prepare.h"
#include "backend/gpu/kernels/decode_products.h"
#include "backend/gpu/kernels/delta_net.h"
#include "backend/gpu/kernels/draft.h"
#include "backend/gpu/kernels/experts.h"
#include "backend/gpu/kernels/indexer.h"
#include "backend/gpu/kernels/ngram.h"
#include "backend/gpu/kernels/pages.h"
#include "backend/gpu/kernels/reads.h"
#include "backend/gpu/kernels/routing.h"
#include "backend/gpu/kernels/sampling.h"
#include "backend/gpu/kernels/selection.h"
#include "backend/gpu/kernels/transfer.h"
#include "backend/gpu/kernels/whole_heads.h"

namespace terrace::gpu::kernels {

using All =
    List<Retile, UnpackRows, StartStreams, NarrowStreams, JoinInputs, Remember, Sweep, DecodeProduct, DecodeGated,
         Normalise, HyperDown, HyperUp, NgramGate, NgramConvolve, DeltaStep, AttentionPrepare, CopyPages,
         PrepareWholeHeads, ScoreRow, SelectBlocks, Attend, MergeSplits, Choose, ExpertsUp, ExpertsDown, FindBest,
         FindLeaders, Coded<AttentionPrepare>, Versatile<Attend>, PlaceBlocks, FetchBlocks, MarkBlocks, StageBlocks>;

}  // namespace terrace::gpu::kernels
