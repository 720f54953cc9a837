#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/operations/operations.h"
#include "backend/gpu/operations/products.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

using kernels::kDeltaSize;

class DeltaNet final : public ops::Block {
 public:
  struct Buffers {
    Columns projected;
    Input heads;
    kernels::DeltaChunks chunks;
  };

  // The small matrices are usually floats, with more spans to a row, so their blocks start first.
  DeltaNet(Context& context, ops::Kept& kept, const ops::DeltaNetWeights& weights)
      : context_(context),
        projections_(context.storage().upload_stack({weights.alpha, weights.beta, weights.qkv, weights.gate})),
        out_(context.storage().upload_stack({weights.out})),
        heads_(context, weights.out.columns),
        layer_{.history = keep_history(context, kept, weights.taps - 1, weights.qkv.rows),
               .taps = context.storage().upload_taps(weights.conv, weights.taps),
               .decay = context.storage().upload(weights.decay),
               .alpha_bias = context.storage().upload(weights.alpha_bias),
               .norm = context.storage().upload(weights.norm),
               .state = keep<float>(context, kept.slots, int64_t{weights.value_heads} * kDeltaSize * kDeltaSize),
               .tails = keep<kernels::DeltaTail>(context, kept.slots, weights.value_heads),
               .key_heads = weights.key_heads,
               .value_heads = weights.value_heads,
               .tap_count = weights.taps,
               .grouped = weights.order == ops::HeadOrder::grouped,
               .silu_gate = weights.gate_activation == ops::Activation::silu,
               .epsilon = weights.epsilon},
        log_(context.storage().allocate<float>(int64_t{context.capacity().sequences} * weights.value_heads *
                                               ops::kMaxDrafts * kernels::DeltaStep::kLogFloats)) {
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    const int rows = context_.most_rows(path);
    const int64_t lines = path == ops::Path::prompt
                              ? kernels::DeltaChunks::lines(rows, std::min(rows, context_.capacity().sequences))
                              : 0;
    return {workspace.columns(rows, stack_width(projections_)),
            heads_.take(workspace, path),
            {workspace.take<uint16_t>(lines, layer_.history.width),
             workspace.take<kernels::DeltaTerms>(lines, layer_.value_heads)}};
  }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    const Buffers buffers = context_.buffers_for(*this, step.path);
    multiply(context_, "delta.project", projections_, {context_.input(x, step.path), step.rows()}, buffers.projected);
    layer_.step = context_.step().layout;
    layer_.alpha = part_columns(projections_, 0, buffers.projected);
    layer_.beta = part_columns(projections_, 1, buffers.projected);
    layer_.qkv = part_columns(projections_, 2, buffers.projected);
    layer_.gate = part_columns(projections_, 3, buffers.projected);
    const int runs = static_cast<int>(step.runs.size());
    const Stage recurrence{"delta.recur", int64_t{2} * runs * layer_.value_heads * kDeltaSize * kDeltaSize * 4};
    if (step.path == ops::Path::decode) {
      const kernels::DeltaStep task{.layer = layer_, .log = log_, .out = buffers.heads};
      context_.launch(recurrence, task, {layer_.value_heads, runs}, task.kSharedBytes);
    } else {
      scan(step, recurrence, buffers);
    }
    multiply(context_, "delta.out", out_, {buffers.heads, step.rows()}, columns_of(y));
  }

 private:
  void scan(const ops::Step& step, const Stage& recurrence, const Buffers& buffers) {
    const int runs = static_cast<int>(step.runs.size());
    int chunks = 0;
    for (const ops::Run& run : step.runs) {
      chunks = std::max(chunks, ceil_div(run.position % kernels::kDeltaChunk + run.count, kernels::kDeltaChunk));
    }
    const kernels::DeltaPrepare prepare{.layer = layer_, .chunks = buffers.chunks};
    context_.launch({"delta.convolve"}, prepare, {chunks, layer_.key_heads, runs}, prepare.shared_bytes());
    remember(context_, step, "delta.convolve", layer_.qkv, layer_.history);
    const kernels::DeltaScan task{.layer = layer_, .chunks = buffers.chunks, .out = buffers.heads};
    context_.launch(recurrence, task, {kDeltaSize / task.kValues, layer_.value_heads, runs}, task.kSharedBytes);
    const kernels::DeltaFinish finish{.layer = layer_, .heads = buffers.heads};
    context_.launch({"delta.norm"}, finish,
                    {step.rows(), ceil_div(layer_.value_heads, finish.kMaxTeams * finish.kHeadsEach)});
  }

  Context& context_;
  MatrixStack projections_, out_;
  Intermediate heads_;
  kernels::DeltaLayer layer_;
  float* log_;
};

}  // namespace

std::unique_ptr<ops::Block> make_delta_net(Context& context, ops::Kept& kept, const ops::DeltaNetWeights& weights) {
  if (weights.head_size != kDeltaSize) {
    fail("the GPU takes DeltaNet heads of {}, not {}", kDeltaSize, weights.head_size);
  }
  return std::make_unique<DeltaNet>(context, kept, weights);
}

}  // namespace terrace::gpu
