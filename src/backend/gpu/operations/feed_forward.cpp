#include "backend/gpu/operations/dense.h"
#include "backend/gpu/operations/operations.h"
#include "backend/gpu/operations/prompt_products.h"

namespace terrace::gpu {
namespace {

class FeedForward final : public ops::Block {
 public:
  FeedForward(Context& context, const ops::FeedForwardWeights& weights)
      : context_(context),
        in_(context.storage().upload_stack({weights.gate, weights.up})),
        down_(context.storage().upload_stack({weights.down})),
        hidden_(context, weights.gate.rows) {
    context.reserve_for(*this);
  }

  Input lay_out(Workspace& workspace, ops::Path path) const { return hidden_.take(workspace, path); }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    const Operand in{context_.input(x, step.path), step.rows()},
        hidden{context_.buffers_for(*this, step.path), step.rows()};
    if (step.path == ops::Path::prompt) return apply_to_prompt(in, hidden, columns_of(y));
    multiply_gated(context_, "feed_forward", in_.parts[0], in_.parts[1], in, hidden.input);
    multiply(context_, "feed_forward", down_, hidden, columns_of(y));
  }

 private:
  void apply_to_prompt(const Operand& x, const Operand& hidden, const Columns& y) const {
    // A few of Qwen3's hidden values come near the end of f16's range, or pass it.
    const float headroom = context_.capacity().encodes() ? 16 : 1;
    const Stage first{"feed_forward", stack_bytes(in_)}, second{"feed_forward", stack_bytes(down_)};
    if (!launch_dense_gated(context_, first, in_.parts[0], in_.parts[1], x, hidden.input, 1 / headroom)) {
      multiply_prompt_gated(context_, first, in_.parts[0], in_.parts[1], x, hidden.input, 1 / headroom);
    }
    if (!launch_dense(context_, second, down_, hidden, y, headroom)) {
      multiply_prompt(context_, second, down_, hidden, y, headroom);
    }
  }

  Context& context_;
  MatrixStack in_, down_;  ///< the first is the gate and up
  Intermediate hidden_;
};

}  // namespace

std::unique_ptr<ops::Block> make_feed_forward(Context& context, const ops::FeedForwardWeights& weights) {
  return std::make_unique<FeedForward>(context, weights);
}

}  // namespace terrace::gpu
