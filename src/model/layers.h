#pragma once

// The parts that architectures are assembled from. ops/weights.h has the formula of each.

#include <string_view>
#include <vector>

#include "model/scope.h"
#include "model/weights.h"

namespace terrace::model {

/// The layers that predict the next token. A draft head's layers follow them.
std::vector<Scope> trunk_layers(Source& source);

/// In a model that mixes the two, whether the layer has DeltaNet and not attention.
bool is_recurrent(const Scope& layer);

MatrixView embeddings(const Scope& global);
/// See `Weights::head`.
MatrixView head(const Scope& global, const MatrixView& embeddings);

ops::NormWeights norm_read(const Scope& scope, std::string_view name);

enum class Injects : bool { no, yes };
ops::HyperWeights hyper_read(const Scope& scope, std::string_view name, Injects injects);

ops::DeltaNetWeights delta_net(const Scope& layer, ops::Activation gate_activation);

int head_size(const Source& source);
ops::Rope rope(const Scope& global);

struct AttentionForm {
  bool gated = false;
  bool head_norms = false;
};
ops::AttentionWeights attention(const Scope& layer, const ops::Rope& rope, AttentionForm form);

/// Absent if `block_tokens` is 0: the layer then sees every token.
std::optional<ops::IndexerWeights> indexer(const Scope& layer, const ops::Rope& rope, int64_t block_tokens);

ops::FeedForwardWeights feed_forward(const Scope& layer);
ops::MixtureWeights mixture(const Scope& layer);

/// The layer that n-gram embeddings join the streams before, if there is one.
std::optional<int> ngram_layer(Source& source);
NgramTable ngram_table(const Scope& layer);
ops::NgramWeights ngram_injection(const Scope& layer, const NgramTable& table);

}  // namespace terrace::model
