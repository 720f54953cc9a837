#pragma once

// The prompt path of the operations that have one of their own. Each reserves its own buffers.

#include <memory>

#include "backend/gpu/operations/shared_expert.h"

namespace terrace::gpu {

class ExpertTiers;

struct HyperMatrices {
  int streams;
  const float* norm;
  float epsilon;
  MatrixStack down;  ///< and then `inject`, if there is one
  Matrix up;
};

struct MixtureMatrices {
  MatrixStack router;
  ExpertBank bank;
  GatedMatrices shared;
};

std::unique_ptr<ops::Read> make_prompt_hyper_read(Context& context, const HyperMatrices& matrices);
/// Without `tiers` its experts are resident. With them they are those of `layer`.
std::unique_ptr<ops::Block> make_prompt_mixture(Context& context, const MixtureMatrices& matrices, ExpertTiers* tiers,
                                                int layer);

}  // namespace terrace::gpu
