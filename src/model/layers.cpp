#include "model/layers.h"

#include <cmath>

#include "base/error.h"
#include "model/keys.h"
#include "model/rope.h"

namespace terrace::model {

using namespace keys;

namespace {

int trunk_size(const Source& source) {
  const int all = source.get(kLayers);
  return all - source.find(within(kDraftLayers, 0, all - 1)).value_or(0);
}

void check(const NgramHash& hash, const Source& source, int64_t table_rows) {
  const size_t orders = source.get(kNgramSize);
  const size_t heads = (orders - 1) * source.get(kNgramHeadsPerOrder);
  if (hash.multipliers.size() != orders || hash.head_sizes.size() != heads || hash.head_offsets.size() != heads) {
    fail("the n-gram hash has {} multipliers, {} head sizes and {} head offsets, but needs {}, {} and {}",
         hash.multipliers.size(), hash.head_sizes.size(), hash.head_offsets.size(), orders, heads, heads);
  }
  const auto rows = static_cast<uint64_t>(table_rows);
  for (size_t head = 0; head < heads; ++head) {
    const uint64_t size = hash.head_sizes[head], offset = hash.head_offsets[head];
    if (size == 0 || size > rows || offset > rows - size) {
      fail("n-gram head {} has {} rows from row {}, but the table has {}", head, size, offset, rows);
    }
  }
}

}  // namespace

std::vector<Scope> trunk_layers(Source& source) {
  std::vector<Scope> layers;
  for (int layer = 0, count = trunk_size(source); layer < count; ++layer) layers.emplace_back(source, layer);
  return layers;
}

bool is_recurrent(const Scope& layer) {
  const Source& source = layer.source();
  const std::optional<std::vector<bool>> listed = source.recurrent_layers();
  if (!listed) return (layer.layer() + 1) % source.find(kAttentionInterval).value_or(4) != 0;
  if (std::ssize(*listed) < trunk_size(source)) {
    fail("{} lists {} layers, but the model has {}", source.key_name("attention.recurrent_layers"), listed->size(),
         trunk_size(source));
  }
  return (*listed)[layer.layer()];
}

MatrixView embeddings(const Scope& global) {
  Source& source = global.source();
  const Tensor& table = source.take(source.tensor_name(kGlobal, "token_embd"));
  const int rows = in_range("the number of rows in " + table.name, table.rows(), kVocabulary.least, kVocabulary.most);
  return global.matrix("token_embd", source.get(kWidth), source.find(kVocabulary).value_or(rows));
}

MatrixView head(const Scope& global, const MatrixView& embeddings) {
  const Source& source = global.source();
  const bool classifies = source.purpose() == Purpose::reranking && global.contains("cls.output");
  MatrixView rows = embeddings;
  if (global.contains("output") || (!source.may_tie_head() && source.purpose() != Purpose::embedding && !classifies)) {
    rows = global.matrix("output", embeddings.columns, embeddings.rows);
  }
  if (classifies) return global.matrix("cls.output", embeddings.columns, source.gguf() ? 2 : 1);
  return source.purpose() == Purpose::embedding ? rows.slice(0, 0) : rows;
}

ops::NormWeights norm_read(const Scope& scope, std::string_view name) {
  return {.scale = scope.norm(name, scope.source().get(kWidth)), .epsilon = scope.source().epsilon()};
}

ops::HyperWeights hyper_read(const Scope& scope, std::string_view name, Injects injects) {
  const Source& source = scope.source();
  const int width = source.get(kWidth), streams = source.get(kStreams), rank = source.get(kHyperRank);
  const auto part = [&](std::string_view suffix) { return fmt::format("{}_{}", name, suffix); };

  ops::HyperWeights read;
  read.streams = streams;
  read.norm = scope.norm(part("norm"), width, streams);
  if (injects == Injects::yes) {
    const auto parts =
        scope.stack(part("down_inject"), streams * width, {{part("down"), rank}, {part("inject"), streams}});
    read.down = parts[0];
    read.inject = parts[1];
  } else {
    read.down = scope.matrix(part("down"), streams * width, rank);
  }
  read.up = scope.matrix(part("up"), rank, streams * width);
  read.epsilon = source.epsilon();
  return read;
}

ops::DeltaNetWeights delta_net(const Scope& layer, ops::Activation gate_activation) {
  const Source& source = layer.source();
  const int width = source.get(kWidth), head_size = source.get(kDeltaHeadSize), taps = source.get(kDeltaTaps);
  const int key_heads = source.get(kDeltaKeyHeads), value_heads = source.get(kDeltaValueHeads);
  source.require_multiple(kDeltaValueHeads, kDeltaKeyHeads, key_heads);
  const int values = value_heads * head_size, channels = 2 * key_heads * head_size + values;

  const auto qkv_gate = layer.stack("attn_qkv_gate", width, {{"attn_qkv", channels}, {"attn_gate", values}});
  const auto beta_alpha = layer.stack("ssm_beta_alpha", width, {{"ssm_beta", value_heads}, {"ssm_alpha", value_heads}});
  ops::Vector decay = layer.vector("ssm_a", value_heads);
  if (!source.gguf()) {
    for (float& logarithm : decay) logarithm = -std::exp(logarithm);
  }
  return {
      .key_heads = key_heads,
      .value_heads = value_heads,
      .head_size = head_size,
      .taps = taps,
      .order = source.gguf() ? ops::HeadOrder::tiled : ops::HeadOrder::grouped,
      .gate_activation = gate_activation,
      .qkv = qkv_gate[0],
      .gate = qkv_gate[1],
      .alpha = beta_alpha[1],
      .beta = beta_alpha[0],
      .out = layer.matrix("ssm_out", values, width),
      .conv = layer.vector("ssm_conv1d", taps, channels),
      .decay = std::move(decay),
      .alpha_bias = layer.vector("ssm_dt.bias", value_heads),
      .norm = layer.vector("ssm_norm", head_size),  // the one norm that is never stored less 1
      .epsilon = source.epsilon(),
  };
}

int head_size(const Source& source) {
  if (const std::optional<int> given = source.find(kHeadSize)) return *given;
  return in_range("the head size", source.get(kWidth) / source.get(kHeads), kHeadSize.least, kHeadSize.most);
}

ops::Rope rope(const Scope& global) {
  const int size = head_size(global.source());
  ops::Rope rope = make_rope(global.source().rope(size), size);
  if (global.contains("rope_freqs")) {
    const ops::Vector divisors = global.vector("rope_freqs", static_cast<int>(rope.frequencies.size()));
    for (size_t i = 0; i < divisors.size(); ++i) {
      if (!(divisors[i] >= 1e-3F)) fail("tensor rope_freqs.weight holds {:g}, but must be positive", divisors[i]);
      rope.frequencies[i] /= divisors[i];
    }
  }
  return rope;
}

ops::AttentionWeights attention(const Scope& layer, const ops::Rope& rope, AttentionForm form) {
  const Source& source = layer.source();
  const int width = source.get(kWidth), size = head_size(source);
  const int heads = source.get(kHeads), kv_heads = source.find(kKvHeads).value_or(heads);
  source.require_multiple(kHeads, kKvHeads, kv_heads);

  const int queries = heads * size * (form.gated ? 2 : 1), keys = kv_heads * size;
  const auto qkv = layer.stack("attn_qkv", width, {{"attn_q", queries}, {"attn_k", keys}, {"attn_v", keys}});
  return {
      .heads = heads,
      .kv_heads = kv_heads,
      .head_size = size,
      .gated = form.gated,
      .query = qkv[0],
      .key = qkv[1],
      .value = qkv[2],
      .out = layer.matrix("attn_output", heads * size, width),
      .query_norm = form.head_norms ? layer.norm("attn_q_norm", size) : ops::Vector{},
      .key_norm = form.head_norms ? layer.norm("attn_k_norm", size) : ops::Vector{},
      .rope = rope,
      .indexer = std::nullopt,
      .epsilon = source.epsilon(),
  };
}

std::optional<ops::IndexerWeights> indexer(const Scope& layer, const ops::Rope& rope, int64_t block_tokens) {
  const Source& source = layer.source();
  if (block_tokens == 0) return std::nullopt;
  if (block_tokens < 0 || ops::kPageTokens % block_tokens != 0) {
    fail("{} is {}, but must divide {}", source.key_name(kIndexerBlockTokens.name), block_tokens, ops::kPageTokens);
  }
  source.require_multiple(kIndexerTokens, kIndexerBlockTokens, static_cast<int>(block_tokens));

  const int rotated = 2 * static_cast<int>(rope.frequencies.size());
  const int heads = source.get(kIndexerHeads);
  const int size = source.get(within(kIndexerHeadSize, rotated, kIndexerHeadSize.most));
  const auto query_key =
      layer.stack("indexer.qk_proj", source.get(kWidth), {{"indexer.q_proj", heads * size}, {"indexer.k_proj", size}});
  return ops::IndexerWeights{
      .heads = heads,
      .head_size = size,
      .block_tokens = static_cast<int>(block_tokens),
      .blocks = static_cast<int>(source.get(kIndexerTokens) / block_tokens),
      .query = query_key[0],
      .key = query_key[1],
      .query_norm = layer.norm("indexer.q_norm", size),
      .key_norm = layer.norm("indexer.k_norm", size),
  };
}

ops::FeedForwardWeights feed_forward(const Scope& layer) {
  const int width = layer.source().get(kWidth), inner = layer.source().get(kInner);
  return {
      .gate = layer.matrix("ffn_gate", width, inner),
      .up = layer.matrix("ffn_up", width, inner),
      .down = layer.matrix("ffn_down", inner, width),
  };
}

ops::MixtureWeights mixture(const Scope& layer) {
  const Source& source = layer.source();
  const int width = source.get(kWidth), count = source.get(kExperts);
  const int inner = source.get(kExpertInner), shared_inner = source.get(kSharedInner);

  ops::MixtureWeights mixture;
  mixture.used = source.get(within(kExpertsUsed, 1, count));
  mixture.router = layer.matrix("ffn_gate_inp", width, count);
  std::vector<MatrixView> gates, ups;
  if (layer.contains("ffn_gate_up_exps")) {
    for (const MatrixView& both : layer.experts("ffn_gate_up_exps", width, 2 * inner, count)) {
      gates.push_back(both.slice(0, inner));
      ups.push_back(both.slice(inner, inner));
    }
  } else {
    gates = layer.experts("ffn_gate_exps", width, inner, count);
    ups = layer.experts("ffn_up_exps", width, inner, count);
  }
  const std::vector<MatrixView> downs = layer.experts("ffn_down_exps", inner, width, count);
  for (int expert = 0; expert < count; ++expert) mixture.experts.push_back({gates[expert], ups[expert], downs[expert]});

  mixture.shared_gate = layer.matrix("ffn_gate_inp_shexp", width, 1);
  mixture.shared = {
      .gate = layer.matrix("ffn_gate_shexp", width, shared_inner),
      .up = layer.matrix("ffn_up_shexp", width, shared_inner),
      .down = layer.matrix("ffn_down_shexp", shared_inner, width),
  };
  return mixture;
}

std::optional<int> ngram_layer(Source& source) {
  const std::vector<int64_t> layers = source.ngram_layers();
  if (layers.empty()) return std::nullopt;
  const std::string name = source.key_name("ple.layers");
  if (layers.size() > 1) fail("{} lists {} layers, but only one may have n-gram embeddings", name, layers.size());
  return in_range("the layer in " + name, layers[0], 0, trunk_size(source) - 1);
}

NgramTable ngram_table(const Scope& layer) {
  Source& source = layer.source();
  NgramTable table;
  int64_t rows = 0;
  for (const std::string& name : source.ngram_table_names(layer.layer())) {
    const Tensor& part = source.take(name);
    if (table.parts.empty()) {
      table.type = part.type;
      table.columns =
          source.find(kNgramColumns)
              .value_or(in_range("the width of " + name, part.columns(), kNgramColumns.least, kNgramColumns.most));
    } else if (part.type != table.type) {
      fail("tensor {} is {}, but the table's first part is {}", name, info(part.type).name, info(table.type).name);
    }
    require_shape(part, {table.columns, part.rows()});
    table.parts.push_back({.file = part.file, .offset = part.offset, .first_row = rows});
    rows += part.rows();
  }
  table.hash = source.ngram_hash(layer.layer());
  check(table.hash, source, rows);
  return table;
}

ops::NgramWeights ngram_injection(const Scope& layer, const NgramTable& table) {
  const Source& source = layer.source();
  const int width = source.get(kWidth), streams = source.get(kStreams), taps = source.get(kNgramTaps);
  const int entries = table.hash.heads() * table.columns;
  return {
      .streams = streams,
      .key = layer.matrix("ple_key", entries, streams * width),
      .value = layer.matrix("ple_value", entries, width),
      .key_norm = layer.norm("ple_norm_key", width, streams),
      .query_norm = layer.norm("ple_norm_query", width, streams),
      .conv_norm = layer.norm("ple_norm_conv", width, streams),
      .conv = layer.vector("ple_conv1d", taps, streams * width),
      .taps = taps,
      .dilation = source.get(kNgramSize),
      .epsilon = source.epsilon(),
  };
}

}  // namespace terrace::model
