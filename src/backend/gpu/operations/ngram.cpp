#include "backend/gpu/operations/operations.h"
#include "backend/gpu/operations/products.h"

namespace terrace::gpu {
namespace {

class Ngram final : public ops::Injection {
 public:
  struct Buffers {
    Input entries;
    Columns projected, normalised;
  };

  Ngram(Context& context, ops::Kept& kept, const ops::NgramWeights& weights)
      : context_(context),
        entries_(context, weights.key.columns),
        projections_(context.storage().upload_stack({weights.key, weights.value})),
        gate_{.key_norm = context.storage().upload(weights.key_norm),
              .query_norm = context.storage().upload(weights.query_norm),
              .conv_norm = context.storage().upload(weights.conv_norm),
              .epsilon = weights.epsilon},
        convolve_{.history = keep_history(context, kept, (weights.taps - 1) * weights.dilation, weights.key.rows),
                  .taps = context.storage().upload_taps(weights.conv, weights.taps),
                  .tap_count = weights.taps,
                  .dilation = weights.dilation} {
    context.expect_ngrams(weights.key.columns);
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    const int rows = context_.most_rows(path);
    return {entries_.take(workspace, path), workspace.columns(rows, stack_width(projections_)),
            workspace.columns(rows, convolve_.history.width)};
  }

  void apply(const ops::Step& step, const ops::Residual& residual) override {
    const Buffers buffers = context_.buffers_for(*this, step.path);
    if (step.await_ngrams) context_.await_ngrams();
    unpack_rows(context_, step.ngrams, context_.step().ngrams, buffers.entries);
    multiply(context_, "ngram", projections_, {buffers.entries, step.rows()}, buffers.projected);

    gate_.streams = convolve_.streams = streams_of(residual);
    gate_.keys = part_columns(projections_, 0, buffers.projected);
    gate_.values = part_columns(projections_, 1, buffers.projected);
    gate_.out = convolve_.normalised = buffers.normalised;
    convolve_.step = context_.step().layout;
    const Grid grid{step.rows(), gate_.streams.count};
    context_.launch({"ngram"}, gate_, grid, 32 * sizeof(float));
    context_.launch({"ngram"}, convolve_, grid, 0,
                    std::min(+convolve_.kMaxTeams, ceil_div(gate_.streams.width, kSpanValues)));
    remember(context_, step, "ngram", buffers.normalised, convolve_.history);
  }

 private:
  Context& context_;
  Intermediate entries_;
  MatrixStack projections_;
  kernels::NgramGate gate_;
  kernels::NgramConvolve convolve_;
};

}  // namespace

std::unique_ptr<ops::Injection> make_ngram(Context& context, ops::Kept& kept, const ops::NgramWeights& weights) {
  return std::make_unique<Ngram>(context, kept, weights);
}

}  // namespace terrace::gpu
