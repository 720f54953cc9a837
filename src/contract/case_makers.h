#pragma once

// Each kind of operation as a case, for any shape.

#include <string_view>

#include "contract/case.h"

namespace terrace::contract {

Case embed(TensorType type, int streams);
Case norm(int width);
Case hyper(TensorType type, int width, int rank, bool inject);
Case ngram(TensorType type, TensorType table);
Case delta_net(std::string_view name, TensorType type, int keys, int values, ops::HeadOrder order, ops::Activation gate,
               int tokens, int size = 128, int width = 96);

struct AttentionShape {
  TensorType type;
  int heads, kv_heads, size, rotated;
  bool gated = false, normed = true;
  ops::RopePairs pairs = ops::RopePairs::halves;
  int blocks = 0;  ///< that an indexer selects
  float index_gain = 1;
  int lead = 0;
};

Case attention(std::string_view name, const AttentionShape& shape, int tokens, int near_ties = 0);

/// With partial tiles and spans, as far as `type` allows. If `routed`, it is the one expert of a mixture.
Case feed_forward(TensorType type, bool routed);

Case plain_feed_forward(std::string name, TensorType type, int width, int inner);

/// Steps with one row less than a tile of rows, with a whole tile and with one row more.
Case row_counts(TensorType type);

/// Takes the blocks of Hopper's F16 product through several jobs each, in batches of several sizes.
Case many_jobs();

struct MixtureShape {
  TensorType in, out, shared;
  int width, inner, experts, used;
  float router_gain = 1;
  TensorType router = TensorType::F32;
};

Case mixture(std::string_view name, const MixtureShape& shape, int tokens);
Case product(std::string name, TensorType type, int inputs, int outputs, float gain = 1);
Case product(TensorType type, int inputs, int outputs);

/// Operations that feed each other through the device's own rows, rounded copies included.
Case layer(TensorType type, int streams);

/// The start of a draft head, and logits from the rows that it narrows to.
Case draft(TensorType type, int streams, bool norm_each_stream, int width = 160);

/// A head that may guess from a shortlist. Each input is close to one of its rows, the last among them.
Case shortlist(TensorType type);

/// `wanted`, or the next width that is a whole number of blocks.
int width_for(TensorType type, int wanted);

double tolerance_for(TensorType type);

/// y = block(x), for rows of `width` values that the block first multiplies by a matrix of `type`.
Operation block_operation(ops::Device& device, std::shared_ptr<ops::Block> block, int width, TensorType type);

/// logits = weights·x.
Operation head_operation(ops::Device& device, const MatrixView& weights);

/// A mixture whose result is that of `expert`: it is the only one in use, and the shared expert is all zeros.
ops::MixtureWeights lone_expert(RandomWeights& random, const ops::FeedForwardWeights& expert);

}  // namespace terrace::contract
