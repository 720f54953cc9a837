#include "backend/gpu/kernels/prompt_arguments.h"
#include "backend/gpu/operations/prompt_operations.h"
#include "backend/gpu/operations/prompt_products.h"
#include "backend/gpu/tiers/tiers.h"

namespace terrace::gpu {
namespace {

class PromptMixture final : public ops::Block {
 public:
  struct Buffers {
    kernels::RouterLogits logits;
    Input hidden, shared_hidden;
    kernels::Pairs pairs;
    ExpertBatch* batches;
    uint16_t* results;
  };

  PromptMixture(Context& context, const MixtureMatrices& matrices, ExpertTiers* tiers, int layer)
      : context_(context),
        tiers_(tiers),
        layer_(layer),
        router_(matrices.router),
        bank_(matrices.bank),
        shared_(matrices.shared),
        counts_(context.storage().allocate<int32_t>(bank_.count)) {
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    if (path == ops::Path::decode) return {};
    const int rows = context_.most_rows(path), used = bank_.used;
    const auto halves = [&](int64_t count, int width) {
      return Input{.halves = workspace.take<uint16_t>(count, width), .width = width};
    };
    return {.logits = {workspace.columns(rows, stack_width(router_)), 1, bank_.count, used},
            .hidden = halves(int64_t{rows} * used, bank_.gate.outputs),
            .shared_hidden = halves(rows, shared_.gate.outputs),
            .pairs = {workspace.take<int32_t>(rows, used), workspace.take<float>(rows, used),
                      workspace.take<int32_t>(rows, used), workspace.take<int32_t>(rows, used),
                      workspace.take<int32_t>(bank_.count, 1), counts_},
            .batches = workspace.take<ExpertBatch>(bank_.most_batches(rows), 1),
            .results = workspace.take<uint16_t>(int64_t{rows} * used, bank_.down.outputs)};
  }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    const Buffers buffers = context_.buffers_for(*this, step.path);
    const Operand input{context_.input(x, step.path), step.rows()};
    multiply(context_, "router", router_, input, buffers.logits.values);
    mix_prompt(input, buffers, columns_of(y));
  }

 private:
  void multiply_experts(const Operand& x, const Buffers& buffers, const ReadyBatches& ready) {
    const kernels::PromptGated up{.parts = {bank_.gate, bank_.up},
                                  .x = {x.input.halves, ready.pairs, buffers.pairs.rows, ready.batches, ready.slots},
                                  .out = buffers.hidden};
    launch_product(context_, {"experts.up", ready.experts * bank_.down_offset()}, up, ready.count);
    const kernels::PromptProduct down{.stack = stack_of({bank_.down}),
                                      .x = {buffers.hidden.halves, up.x.count, nullptr, ready.batches, ready.slots},
                                      .slot_offset = bank_.down_offset(),
                                      .out = {nullptr, bank_.down.outputs},
                                      .out_bf16 = buffers.results};
    launch_product(context_, {"experts.down", ready.experts * bank_.down.bytes()}, down, ready.count);
  }

  void mix_prompt(const Operand& x, const Buffers& buffers, const Columns& y) {
    const int batches = bank_.most_batches(x.rows);
    const kernels::Route route{.logits = buffers.logits, .rows = x.rows, .pairs = buffers.pairs};
    context_.launch({"router"}, route, {ceil_div(x.rows, +route.kMaxTeams)},
                    size_t{route.kMaxTeams} * buffers.logits.shared_bytes());
    const kernels::BatchPairs cut{
        .pairs = buffers.pairs, .experts = bank_.count, .batches = buffers.batches, .batch_count = batches};
    context_.launch({"router"}, cut, {}, cut.kSharedBytes);
    const kernels::PlacePairs place{.pairs = buffers.pairs, .rows = x.rows, .used = bank_.used};
    context_.launch({"router"}, place, {ceil_div(x.rows * bank_.used, 32 * place.kMaxTeams)});

    const auto multiply_ready = [&](const ReadyBatches& ready) { multiply_experts(x, buffers, ready); };
    if (tiers_ != nullptr) {
      tiers_->streamer().run(layer_, buffers.batches, batches, multiply_ready);
    } else {
      multiply_ready({buffers.batches, batches, std::min(batches, bank_.count), x.rows * bank_.used, bank_.slots});
    }

    shared_.apply(context_, "experts.shared", x, buffers.shared_hidden, y);
    const kernels::MixExperts mix{
        .logits = buffers.logits, .pairs = buffers.pairs, .results = buffers.results, .out = y};
    context_.launch({"experts.mix"}, mix, {x.rows}, 0, std::min(+mix.kMaxTeams, ceil_div(y.pitch, 8 * 32)));
  }

  Context& context_;
  ExpertTiers* tiers_;
  int layer_;
  MatrixStack router_;
  ExpertBank bank_;
  GatedMatrices shared_;
  int32_t* counts_;
};

}  // namespace

std::unique_ptr<ops::Block> make_prompt_mixture(Context& context, const MixtureMatrices& matrices, ExpertTiers* tiers,
                                                int layer) {
  return std::make_unique<PromptMixture>(context, matrices, tiers, layer);
}

}  // namespace terrace::gpu
