#include "model/weights.h"

#include <algorithm>

#include "ops/kv_codes.h"

namespace terrace::model {
namespace {

constexpr int64_t kFloatBytes = 4, kCachedBytes = 2;

int64_t size_of(const MatrixView& matrix) { return matrix.bytes(); }
int64_t size_of(const ops::Vector& vector) { return std::ssize(vector) * kFloatBytes; }
int64_t size_of(const ops::FeedForwardWeights& w) { return w.gate.bytes() + w.up.bytes() + w.down.bytes(); }

int64_t edges_of(const MatrixView& matrix) { return (int64_t{matrix.columns} + matrix.rows) * kFloatBytes; }
int64_t edges_of(const ops::Vector& /*vector*/) { return 0; }
int64_t edges_of(const ops::FeedForwardWeights& w) { return edges_of(w.gate) + edges_of(w.up) + edges_of(w.down); }

struct Counter {
  Counter(const Weights& weights, int64_t context_tokens, int first = 0, int end = INT32_MAX)
      : context(context_tokens) {
    for (int layer = first; layer < end && layer < std::ssize(weights.layers); ++layer)
      add_layer(weights.layers[layer]);
    if (end < std::ssize(weights.layers)) return;
    std::visit(*this, weights.head_read);
    add_head(weights.head);
  }

  void add_layer(const LayerWeights& layer) {
    const int64_t before = sizes.dense + sizes.experts;
    if (layer.ngram) (*this)(*layer.ngram);
    std::visit(*this, layer.mixer_read);
    std::visit(*this, layer.mixer);
    std::visit(*this, layer.feed_forward_read);
    std::visit(*this, layer.feed_forward);
    sizes.largest_layer = std::max(sizes.largest_layer, sizes.dense + sizes.experts - before);
  }

  void add_head(const MatrixView& head) {
    sizes.dense += head.bytes();
    sizes.largest_layer = std::max(sizes.largest_layer, head.bytes());
  }

  void add_draft(const DraftWeights& draft) {
    const ops::JoinWeights& join = draft.join;
    need_per_row(join.streams * add_weights(join.projection, join.embedding_norm, join.hidden_norm));
    add_state(std::ssize(join.hidden_norm));
    add_layer(draft.layer);
    std::visit(*this, draft.head_read);
    if (draft.head) add_head(*draft.head);
  }

  void add_state(int64_t floats) {
    sizes.per_sequence += kFloatBytes * floats;
    sizes.per_checkpoint += kFloatBytes * floats;
  }

  void add_history(int64_t rows_read, int64_t width) { add_state((rows_read + ops::kMaxWindow) * width); }

  /// Returns the bytes of their inputs and results.
  int64_t add_weights(const auto&... weights) {
    sizes.dense += (size_of(weights) + ...);
    return need_per_row((edges_of(weights) + ...));
  }

  int64_t need_per_row(int64_t bytes) {
    sizes.per_row = std::max(sizes.per_row, bytes);
    return bytes;
  }

  void operator()(const ops::NormWeights& w) { add_weights(w.scale); }
  void operator()(const ops::HyperWeights& w) { add_weights(w.norm, w.down, w.up, w.inject.value_or(MatrixView{})); }
  void operator()(const ops::FeedForwardWeights& w) { add_weights(w); }

  void operator()(const ops::MixtureWeights& w) {
    need_per_row(add_weights(w.router, w.shared_gate, w.shared) + w.used * edges_of(w.experts[0]));
    sizes.experts += std::ssize(w.experts) * size_of(w.experts[0]);
    used_experts += w.used * size_of(w.experts[0]);
  }

  void operator()(const ops::NgramWeights& w) {
    add_weights(w.key, w.value, w.key_norm, w.query_norm, w.conv_norm, w.conv);
    add_history(int64_t{w.taps - 1} * w.dilation, w.key.rows);
    seen_state += kFloatBytes * (w.taps - 1) * w.key.rows;
  }

  void operator()(const ops::DeltaNetWeights& w) {
    add_weights(w.qkv, w.gate, w.alpha, w.beta, w.out, w.conv, w.decay, w.alpha_bias, w.norm);
    const int64_t matrices = int64_t{w.value_heads} * w.head_size * w.head_size;
    add_state(matrices);
    add_history(w.taps - 1, w.qkv.rows);
    sizes.per_sequence += kFloatBytes * ops::kMaxDrafts * w.value_heads * (2 * w.head_size + 4);
    seen_state += kFloatBytes * (matrices + int64_t{w.taps - 1} * w.qkv.rows);
  }

  void operator()(const ops::AttentionWeights& w) {
    add_weights(w.query, w.key, w.value, w.out, w.query_norm, w.key_norm);
    int64_t seen = context;
    if (const auto& indexer = w.indexer) {
      add_weights(indexer->query, indexer->key, indexer->query_norm, indexer->key_norm);
      sizes.per_token += kFloatBytes * indexer->head_size / indexer->block_tokens;
      add_history(indexer->block_tokens - 1, indexer->head_size);
      const int64_t blocks = context / indexer->block_tokens;
      if (blocks > indexer->blocks) {
        seen_cache += kCachedBytes * blocks * indexer->head_size;
        seen -= (blocks - indexer->blocks) * indexer->block_tokens;
      }
    }
    const int64_t plain = kCachedBytes * (w.key.rows + w.value.rows);
    const int64_t saved =
        plain - int64_t{2} * w.kv_heads * kv_codes::line_bytes(round_up(w.head_size, kv_codes::kGroup));
    sizes.per_token += plain;
    sizes.saved_by_int8 += saved;
    seen_cache += seen * plain;
    seen_saved_by_int8 += seen * saved;
  }

  int64_t context;
  Footprint sizes;
  int64_t used_experts = 0, seen_state = 0, seen_cache = 0;  ///< by one token at the end of the context
  int64_t seen_saved_by_int8 = 0;
};

}  // namespace

Traffic decode_traffic(const Weights& weights, int context, ops::KvType kv) {
  const Counter counter(weights, context);
  int64_t table_rows = weights.embeddings.row_bytes();
  if (const auto& table = weights.ngram_table) table_rows += table->hash.heads() * table->row_bytes();
  return {.weights = counter.sizes.dense + counter.used_experts + table_rows,
          .state = counter.seen_state + counter.seen_cache - (kv == ops::KvType::int8 ? counter.seen_saved_by_int8 : 0),
          .experts = counter.used_experts};
}

Footprint footprint(const Weights& weights, int first, int end) {
  Counter counter(weights, 0, first, end);
  if (weights.draft && end >= std::ssize(weights.layers)) counter.add_draft(*weights.draft);
  return counter.sizes;
}

bool has_sparse_attention(const Weights& weights) {
  return std::ranges::any_of(weights.layers, [](const LayerWeights& layer) {
    const auto* attention = std::get_if<ops::AttentionWeights>(&layer.mixer);
    return attention != nullptr && attention->indexer;
  });
}

std::vector<const ops::MixtureWeights*> mixtures(const Weights& weights, int first, int end) {
  std::vector<const ops::MixtureWeights*> found;
  const auto add = [&](const LayerWeights& layer) {
    if (const auto* mixture = std::get_if<ops::MixtureWeights>(&layer.feed_forward)) found.push_back(mixture);
  };
  for (int layer = first; layer < end && layer < std::ssize(weights.layers); ++layer) add(weights.layers[layer]);
  if (weights.draft && end >= std::ssize(weights.layers)) add(weights.draft->layer);
  return found;
}

}  // namespace terrace::model
