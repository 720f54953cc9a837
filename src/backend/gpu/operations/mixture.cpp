#include "backend/gpu/operations/decode_mixture.h"
#include "backend/gpu/operations/operations.h"
#include "backend/gpu/operations/prompt_operations.h"
#include "backend/gpu/operations/shared_expert.h"
#include "backend/gpu/tiers/tiers.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

constexpr int kMostExperts = 1024;
constexpr int kMostUsed = kernels::ExpertsDown::kMaxTeams - 1;

ExpertBank describe_experts(Storage& storage, const ops::MixtureWeights& weights) {
  const ops::FeedForwardWeights& first = weights.experts.front();
  ExpertBank bank{.gate = storage.describe(first.gate),
                  .up = storage.describe(first.up),
                  .down = storage.describe(first.down),
                  .count = static_cast<int>(weights.experts.size()),
                  .used = weights.used};
  if (bank.count > kMostExperts || bank.used > kMostUsed) {
    fail("the GPU takes up to {} of {} experts, not {} of {}", kMostUsed, kMostExperts, bank.used, bank.count);
  }
  return bank;
}

const std::byte* const* upload_experts(Storage& storage, const ExpertBank& bank, const ops::MixtureWeights& weights) {
  const int64_t slot_bytes = bank.down_offset() + bank.down.bytes();
  auto* slot = storage.allocate<std::byte>(bank.count * slot_bytes);
  std::vector<const std::byte*> slots;
  for (const ops::FeedForwardWeights& expert : weights.experts) {
    storage.upload(expert.gate, slot);
    storage.upload(expert.up, slot + bank.up_offset());
    storage.upload(expert.down, slot + bank.down_offset());
    slots.push_back(slot);
    slot += slot_bytes;
  }
  return storage.upload(slots);
}

class Mixture final : public ops::Block {
 public:
  struct Buffers {
    kernels::RouterLogits logits;
    Input hidden, shared_hidden;
    Choice* choices;
    float* computed;
  };

  Mixture(Context& context, const ops::MixtureWeights& weights, ExpertTiers* tiers, int* uses)
      : context_(context),
        tiers_(tiers),
        uses_(uses),
        router_(context.storage().upload_stack({weights.router, weights.shared_gate})),
        bank_(describe_experts(context.storage(), weights)),
        shared_(context.storage(), weights.shared),
        hidden_(context, bank_.gate.outputs, bank_.used),
        shared_hidden_(context, shared_.gate.outputs) {
    if (tiers != nullptr) {
      layer_ = tiers->add_layer(bank_, router_.parts[0], weights);
    } else {
      bank_.slots = upload_experts(context.storage(), bank_, weights);
    }
    prompt_ = make_prompt_mixture(context, {router_, bank_, shared_}, tiers, layer_);
    context.reserve_for(*this);
  }

  Buffers lay_out(Workspace& workspace, ops::Path path) const {
    if (path == ops::Path::prompt) return {};
    const int rows = context_.most_rows(path), used = bank_.used;
    // The router has few tiles, so a decode step cuts its rows up to use more of the card.
    const int planes = kernels::RouterLogits::kMostPlanes;
    const int later_routers = tiers_ != nullptr ? ExpertTiers::kMostLaterRouters : 0;
    const int width = stack_width(router_) + later_routers * router_.parts[0].tile_count() * kTileRows;
    return {.logits = {workspace.columns(int64_t{rows} * planes, width), planes, bank_.count, used},
            .hidden = hidden_.take(workspace, path),
            .shared_hidden = shared_hidden_.take(workspace, path),
            .choices = workspace.take<Choice>(rows, used + 1),
            .computed = workspace.take<float>(int64_t{rows} * used, bank_.down.outputs)};
  }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    if (step.path == ops::Path::prompt) return prompt_->apply(step, x, y);
    const Buffers buffers = context_.buffers_for(*this, step.path);
    const Operand input{context_.input(x, step.path), step.rows()};
    multiply(context_, "router", decode_routers(), input, buffers.logits.values, buffers.logits.planes);
    mix_decode(input, buffers, columns_of(y));
  }

 private:
  /// An expert cache may want later layers' logits too, which follow this one's.
  MatrixStack decode_routers() const {
    static_assert(2 + ExpertTiers::kMostLaterRouters <= MatrixStack::kMost);
    if (tiers_ == nullptr) return router_;
    std::vector<Matrix> routers = tiers_->later_routers(layer_);
    routers.insert(routers.begin(), {router_.parts[0], router_.parts[1]});
    return stack_of(routers);
  }

  void mix_decode(const Operand& x, const Buffers& buffers, const Columns& y) {
    if (tiers_ != nullptr) bank_.slots = tiers_->slots(layer_);
    const Matrix& shared_down = shared_.down.parts[0];
    const kernels::DecodeExperts experts{bank_,           {shared_.gate, shared_.up, shared_down},
                                         buffers.hidden,  buffers.shared_hidden,
                                         buffers.choices, buffers.computed};
    const DecodeMixture mixture(context_, experts, x.rows);
    context_.launch({"experts.choose"}, kernels::Choose{.experts = experts, .logits = buffers.logits, .uses = uses_},
                    {x.rows}, buffers.logits.shared_bytes());
    if (tiers_ != nullptr) {
      tiers_->exchange(
          layer_, {x.rows, x.input.values, buffers.logits, stack_width(router_), buffers.choices, buffers.computed});
    }
    mixture.multiply_up(x.input);
    mixture.multiply_down(y);
  }

  Context& context_;
  ExpertTiers* tiers_;
  int* uses_;
  int layer_ = 0;
  MatrixStack router_;
  ExpertBank bank_;
  GatedMatrices shared_;
  Intermediate hidden_, shared_hidden_;
  std::unique_ptr<ops::Block> prompt_;
};

}  // namespace

std::unique_ptr<ops::Block> make_mixture(Context& context, const ops::MixtureWeights& weights, ExpertTiers* tiers,
                                         int* uses) {
  return std::make_unique<Mixture>(context, weights, tiers, uses);
}

}  // namespace terrace::gpu
