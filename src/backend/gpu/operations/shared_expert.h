#pragma once

#include "backend/gpu/operations/products.h"

namespace terrace::gpu {

/// A mixture's shared expert.
struct GatedMatrices {
  GatedMatrices(Storage& storage, const ops::FeedForwardWeights& weights)
      : gate(storage.upload(weights.gate)),
        up(storage.upload(weights.up)),
        down(storage.upload_stack({weights.down})) {}

  void apply(Context& context, std::string_view stage, const Operand& x, const Input& hidden, const Columns& y) const {
    multiply_gated(context, stage, gate, up, x, hidden);
    multiply(context, stage, down, {hidden, x.rows}, y);
  }

  Matrix gate, up;
  MatrixStack down;
};

}  // namespace terrace::gpu
