#include "backend/gpu/operations/prompt_operations.h"
#include "backend/gpu/operations/prompt_products.h"
#include "backend/gpu/operations/wide_products.h"

namespace terrace::gpu {
namespace {

class PromptHyperRead final : public ops::Read {
 public:
  struct Buffers {
    Columns sums;
    Input activated;
  };

  PromptHyperRead(Context& context, const HyperMatrices& matrices) : context_(context), matrices_(matrices) {
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    if (path == ops::Path::decode) return {};
    const int rows = context_.most_rows(path), rank = matrices_.up.inputs;
    return {workspace.columns(rows, stack_width(matrices_.down)),
            {.halves = workspace.take<uint16_t>(rows, rank), .width = rank}};
  }

  void apply(const ops::Step& step, const ops::Residual& residual, const ops::Rows& x) override {
    const Buffers buffers = context_.buffers_for(*this, step.path);
    const Streams streams = streams_of(residual);
    const int rows = step.rows();
    Input normalised = context_.input(residual.streams, step.path);
    normalised.values = nullptr;
    const kernels::Normalise normalise{
        .streams = streams, .scale = matrices_.norm, .epsilon = matrices_.epsilon, .out = normalised};
    context_.launch({"hyper.norm"}, normalise, {rows * streams.count}, (32 + streams.width) * sizeof(float));
    multiply_down({normalised, rows}, streams, buffers);
    const kernels::HyperMix mix{.up = matrices_.up,
                                .x = {buffers.activated.halves, rows},
                                .normalised = normalised.halves,
                                .streams = streams.count,
                                .out = context_.input(x, step.path)};
    launch_product(context_, {"hyper.up", matrices_.up.bytes()}, mix, ceil_div(rows, kPromptRows));
  }

 private:
  void multiply_down(const Operand& x, const Streams& streams, const Buffers& buffers) {
    const MatrixStack& down = matrices_.down;
    const Stage stage{"hyper.down", stack_bytes(down)};
    if (context_.runtime().chip().wide_kernels && is_bf16(down) && streams.count % 2 == 0) {
      return launch_wide(context_, stage,
                         {.stack = down,
                          .x = {x.input.halves, x.rows},
                          .ending = kernels::Ending::activated,
                          .scale = 1 / static_cast<float>(streams.count),
                          .out = buffers.activated,
                          .gains = streams.gains,
                          .streams = streams.count});
    }
    multiply_prompt(context_, stage, down, x, buffers.sums);
    const kernels::HyperActivate activate{
        .sums = buffers.sums, .streams = streams, .inject = down.count > 1, .out = buffers.activated};
    context_.launch({stage.name}, activate, {x.rows});
  }

  Context& context_;
  HyperMatrices matrices_;
};

}  // namespace

std::unique_ptr<ops::Read> make_prompt_hyper_read(Context& context, const HyperMatrices& matrices) {
  return std::make_unique<PromptHyperRead>(context, matrices);
}

}  // namespace terrace::gpu
