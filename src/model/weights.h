#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "model/ngram_table.h"
#include "ops/step.h"
#include "ops/weights.h"

namespace terrace::model {

using ReadWeights = std::variant<ops::NormWeights, ops::HyperWeights>;
using BlockWeights =
    std::variant<ops::DeltaNetWeights, ops::AttentionWeights, ops::FeedForwardWeights, ops::MixtureWeights>;

struct LayerWeights {
  std::optional<ops::NgramWeights> ngram = {};
  ReadWeights mixer_read;
  BlockWeights mixer;
  ReadWeights feed_forward_read;
  BlockWeights feed_forward;
};

/// A draft (MTP) head: the join, a layer with attention, and a read for the logits.
struct DraftWeights {
  bool takes_streams = false;  ///< whether h is the residual, and not what the last read made of it
  bool shortlist = false;
  MatrixView embeddings;
  ops::JoinWeights join;
  LayerWeights layer;
  ReadWeights head_read;
  std::optional<MatrixView> head;                        ///< if not the trunk's
  std::shared_ptr<const std::vector<std::byte>> joined;  ///< holds the projection, if no file has it in one piece
};

/// A model of any architecture, as checked views of its files.
struct Weights {
  MatrixView embeddings;
  std::optional<NgramTable> ngram_table;
  std::vector<LayerWeights> layers;
  ReadWeights head_read;
  /// A row for each token. An embedder's has no rows. A reranker's may be a classifier instead: two rows for yes and
  /// no, or one for their difference.
  MatrixView head;
  std::optional<DraftWeights> draft;
};

/// The bytes that the trunk must read to decode one token.
struct Traffic {
  int64_t weights = 0;  ///< of the routed experts, only those in use
  int64_t state = 0;    ///< recurrent state, and the cached keys and values that the token sees
  int64_t experts = 0;  ///< the part of `weights` that is routed
};

Traffic decode_traffic(const Weights& weights, int context, ops::KvType kv = ops::KvType::f16);

/// The bytes that a model takes, its draft head included, with its weights as stored and keys and values cached as f16.
struct Footprint {
  int64_t dense = 0;           ///< every weight but the routed experts and the two tables
  int64_t experts = 0;         ///< the routed ones
  int64_t largest_layer = 0;   ///< or the head, if that is larger
  int64_t per_token = 0;       ///< cached keys and values
  int64_t saved_by_int8 = 0;   ///< of that
  int64_t per_sequence = 0;    ///< recurrent state, with the room that guesses need
  int64_t per_checkpoint = 0;  ///< the part of that which `ops::Device::save_state` writes
  int64_t per_row = 0;         ///< the fp32 inputs and results of the products of the operation that has the most
};

/// Of the layers from `first` to before `end`. The heads go with the last layer.
Footprint footprint(const Weights& weights, int first = 0, int end = INT32_MAX);

bool has_sparse_attention(const Weights& weights);

/// The mixtures of experts of the layers from `first` to before `end`, in order. The draft head's follows the last's.
std::vector<const ops::MixtureWeights*> mixtures(const Weights& weights, int first = 0, int end = INT32_MAX);

}  // namespace terrace::model
