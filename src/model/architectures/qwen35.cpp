// Qwen3.5 and Qwen3.6: most mixers are DeltaNet and the rest gated attention, with a dense feed-forward or experts.

#include "model/architecture.h"
#include "model/draft_layers.h"
#include "model/layers.h"

namespace terrace::model {
namespace {

constexpr AttentionForm kAttention{.gated = true, .head_norms = true};

BlockWeights qwen35_mixer(const Scope& layer, const ops::Rope& rotation) {
  if (is_recurrent(layer)) return delta_net(layer, ops::Activation::silu);
  return attention(layer, rotation, kAttention);
}

LayerWeights layer_of(const Scope& layer, BlockWeights first_block, BlockWeights second_block) {
  return {
      .mixer_read = norm_read(layer, "attn_norm"),
      .mixer = std::move(first_block),
      .feed_forward_read = norm_read(layer, "post_attention_norm"),
      .feed_forward = std::move(second_block),
  };
}

template <class FeedForward>
Weights hybrid(Source& source, FeedForward (*second_block)(const Scope&)) {
  const Scope global(source, kGlobal);
  const ops::Rope rotation = rope(global);

  Weights model;
  model.embeddings = embeddings(global);
  for (const Scope& layer : trunk_layers(source)) {
    BlockWeights first_block = qwen35_mixer(layer, rotation);
    model.layers.push_back(layer_of(layer, std::move(first_block), second_block(layer)));
  }
  model.head_read = norm_read(global, "output_norm");
  model.head = head(global, model.embeddings);
  return model;
}

DraftWeights draft(const DraftParts& parts, BlockWeights second_block) {
  return draft_head(parts,
                    layer_of(parts.layer, attention(parts.layer, parts.rope, kAttention), std::move(second_block)),
                    norm_read(parts.layer, "nextn.shared_head_norm"));
}

}  // namespace

Weights qwen35(Source& source) { return hybrid(source, feed_forward); }
Weights qwen35moe(Source& source) { return hybrid(source, mixture); }

DraftWeights qwen35_draft(const DraftParts& parts) { return draft(parts, feed_forward(parts.layer)); }
DraftWeights qwen35moe_draft(const DraftParts& parts) { return draft(parts, mixture(parts.layer)); }

}  // namespace terrace::model
