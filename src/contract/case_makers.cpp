#include "contract/case_makers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"
#include "contract/formulas.h"

namespace terrace::contract {
namespace {

using enum TensorType;
using ops::Device;
using ops::Step;

constexpr float kEpsilon = 1e-6F;
constexpr int kTableRows = 53;

ops::Vector norm_scale(RandomWeights& random, int size) { return random.vector(size, 0.5F, 1.5F); }

ops::Residual make_residual(Device& device, int streams, int width) {
  return {device.make_rows(streams * width), device.make_rows(streams), device.make_rows(width)};
}

ops::FeedForwardWeights expert(RandomWeights& random, TensorType in, TensorType out, int width, int inner) {
  return {random.matrix(in, width, inner), random.matrix(in, width, inner), random.matrix(out, inner, width)};
}

Operation read_operation(Device& device, std::shared_ptr<ops::Read> read, int streams, int width, bool sets_gains) {
  const ops::Residual r = make_residual(device, streams, width);
  const ops::Rows x = device.make_rows(width);
  Operation operation;
  operation.apply = [=](const Step& step) { read->apply(step, r, x); };
  operation.inputs = {{r.streams}, {r.gains}, {r.update}};
  if (streams == 1) operation.inputs[1].generate = [](int /*seed*/) { return ops::Vector{1}; };
  operation.outputs = {{"x", x}, {"streams", r.streams}};
  if (sets_gains) {
    operation.outputs.push_back({"gains", r.gains});
  } else {
    operation.unspecified = {r.gains};
  }
  return operation;
}

ops::HyperWeights hyper_weights(RandomWeights& random, TensorType type, int width, int rank, bool inject) {
  // Published draft heads mix their types so, since the rank is no multiple of a large block.
  const bool mixed = rank % info(type).block_values != 0;
  ops::HyperWeights weights{4,
                            norm_scale(random, 4 * width),
                            random.matrix(type, 4 * width, rank, 4),
                            random.matrix(mixed ? Q5_0 : type, rank, 4 * width, 2),
                            {},
                            kEpsilon};
  if (inject) weights.inject = random.matrix(mixed ? Q4_K : BF16, 4 * width, 4, 4);
  return weights;
}

ops::DeltaNetWeights delta_net_weights(RandomWeights& random, TensorType type, int width, int keys, int values,
                                       int size) {
  const int channels = (2 * keys + values) * size;
  return {keys,
          values,
          size,
          4,
          ops::HeadOrder::tiled,
          ops::Activation::sigmoid,
          random.matrix(type, width, channels),
          random.matrix(type, width, values * size),
          random.matrix(BF16, width, values),
          random.matrix(F32, width, values),
          random.matrix(type, values * size, width),
          random.vector(4 * channels, -1, 1),
          random.vector(values, -0.2F, -0.01F),
          random.vector(values, -1, 1),
          norm_scale(random, size),
          kEpsilon};
}

ops::AttentionWeights attention_weights(RandomWeights& random, const AttentionShape& shape, int width) {
  const int all = shape.heads * shape.size, cached = shape.kv_heads * shape.size;
  ops::AttentionWeights weights{shape.heads,
                                shape.kv_heads,
                                shape.size,
                                shape.gated,
                                random.matrix(shape.type, width, shape.gated ? 2 * all : all),
                                random.matrix(shape.type, width, cached),
                                random.matrix(shape.type, width, cached),
                                random.matrix(shape.type, all, width),
                                {},
                                {},
                                {{}, 1.1F, shape.pairs},
                                {},
                                kEpsilon,
                                shape.lead};
  if (shape.normed) {
    weights.query_norm = norm_scale(random, shape.size);
    weights.key_norm = norm_scale(random, shape.size);
  }
  for (int i = 0; i < shape.rotated; i += 2)
    weights.rope.frequencies.push_back(std::pow(1e4, -1.0 * i / shape.rotated));
  if (shape.blocks > 0) {
    weights.indexer = ops::IndexerWeights{4,
                                          128,
                                          4,
                                          shape.blocks,
                                          random.matrix(BF16, width, 512, shape.index_gain),
                                          random.matrix(BF16, width, 128),
                                          norm_scale(random, 128),
                                          norm_scale(random, 128)};
  }
  return weights;
}

ops::MixtureWeights mixture_weights(RandomWeights& random, const MixtureShape& shape) {
  ops::MixtureWeights weights{shape.used,
                              random.matrix(shape.router, shape.width, shape.experts, shape.router_gain),
                              {},
                              random.matrix(BF16, shape.width, 1),
                              expert(random, shape.shared, shape.shared, shape.width, shape.inner)};
  for (int e = 0; e < shape.experts; ++e)
    weights.experts.push_back(expert(random, shape.in, shape.out, shape.width, shape.inner));
  return weights;
}

}  // namespace

Case embed(TensorType type, int streams) {
  return {fmt::format("embed_{}", info(type).name),
          [=](Device& device, RandomWeights& random) {
            const int width = width_for(type, 96);
            const ops::Residual r = make_residual(device, streams, width);
            return Operation{.apply = [&device, r](const Step& step) { device.embed(step, r); },
                             .inputs = {{r.streams}, {r.gains}, {r.update}},
                             .outputs = {{"streams", r.streams}, {"gains", r.gains}, {"update", r.update}},
                             .embeddings = random.matrix(type, width, kTableRows)};
          },
          kFloatTolerance, 5, 3};
}

Case norm(int width) {
  return {
      fmt::format("norm_{}", width),
      [=](Device& device, RandomWeights& random) {
        return read_operation(device, device.make(ops::NormWeights{norm_scale(random, width), 0.1F}), 1, width, true);
      },
      kFloatTolerance};
}

Case hyper(TensorType type, int width, int rank, bool inject) {
  return {fmt::format("hyper_{}_{}", info(type).name, width),
          [=](Device& device, RandomWeights& random) {
            return read_operation(device, device.make(hyper_weights(random, type, width, rank, inject)), 4, width,
                                  inject);
          },
          tolerance_for(type)};
}

Case ngram(TensorType type, TensorType table) {
  return {fmt::format("ngram_{}", info(type).name),
          [=](Device& device, RandomWeights& random) {
            const int width = 96, all = 4 * width, entries = 320;
            const std::shared_ptr injection = device.make(ops::NgramWeights{
                4, random.matrix(type, entries, all), random.matrix(type, entries, width), norm_scale(random, all),
                norm_scale(random, all), norm_scale(random, all), random.vector(4 * all, -1, 1), 4, 3, kEpsilon});
            const ops::Residual r = make_residual(device, 4, width);
            return Operation{.apply = [=](const Step& step) { injection->apply(step, r); },
                             .inputs = {{r.streams}, {r.gains}, {r.update}},
                             .outputs = {{"streams", r.streams}, {"update", r.update}},
                             .ngrams = random.matrix(table, entries, kTableRows, 16)};
          },
          tolerance_for(type), 29, 13};
}

Case delta_net(std::string_view name, TensorType type, int keys, int values, ops::HeadOrder order, ops::Activation gate,
               int tokens, int size, int width) {
  return {fmt::format("delta_net_{}", name),
          [=](Device& device, RandomWeights& random) {
            ops::DeltaNetWeights weights = delta_net_weights(random, type, width, keys, values, size);
            weights.order = order;
            weights.gate_activation = gate;
            return block_operation(device, device.make(weights), width, type);
          },
          tolerance_for(type), tokens, std::min(tokens, 11)};
}

Case attention(std::string_view name, const AttentionShape& shape, int tokens, int near_ties) {
  const auto make = [=](Device& device, RandomWeights& random) {
    return block_operation(device, device.make(attention_weights(random, shape, 96)), 96, shape.type);
  };
  return {.name = fmt::format("attention_{}", name),
          .make = make,
          .tolerance = tolerance_for(shape.type),
          .tokens = tokens,
          .near_ties = near_ties,
          .non_finite_tokens = shape.blocks > 0 ? 20 : 5};
}

Case feed_forward(TensorType type, bool routed) {
  const auto make = [=](Device& device, RandomWeights& random) {
    const int width = type == Q2_0 ? 320 : width_for(type, 96), inner = type == Q2_0 ? 640 : width_for(type, 320);
    const ops::FeedForwardWeights weights = expert(random, type, type, width, inner);
    Operation operation =
        block_operation(device, routed ? device.make(lone_expert(random, weights)) : device.make(weights), width, type);
    operation.formula = [=](std::span<const float> x, Arithmetic arithmetic) {
      return arithmetic == Arithmetic::exact ? exact_expert(weights, x) : std::vector<Bounded>();
    };
    return operation;
  };
  return {.name = fmt::format("{}_{}", routed ? "expert" : "feed_forward", info(type).name),
          .make = make,
          .tolerance = tolerance_for(type),
          .tokens = routed ? 3 : 9,
          .rounded_inputs = false};
}

Case plain_feed_forward(std::string name, TensorType type, int width, int inner) {
  return {std::move(name),
          [=](Device& device, RandomWeights& random) {
            return block_operation(device, device.make(expert(random, type, type, width, inner)), width, type);
          },
          tolerance_for(type)};
}

Case row_counts(TensorType type) {
  Case test_case = plain_feed_forward(fmt::format("row_counts_{}", info(type).name), type, 32, 32);
  test_case.prompt_cuts = {15, 16, 17, 127, 128, 129};
  test_case.tokens = 443;
  return test_case;
}

Case many_jobs() {
  Case test_case = plain_feed_forward("feed_forward_large_F16", F16, 96, 8480);
  test_case.large = true;
  test_case.prompt_cuts = {1, 17, 33, 65, 129};
  test_case.tokens = 245;
  return test_case;
}

Case mixture(std::string_view name, const MixtureShape& shape, int tokens) {
  return {fmt::format("mixture_{}", name),
          [=](Device& device, RandomWeights& random) {
            return block_operation(device, device.make(mixture_weights(random, shape)), shape.width, shape.in);
          },
          tolerance_for(shape.in), tokens, 9};
}

Case product(std::string name, TensorType type, int inputs, int outputs, float gain) {
  return {std::move(name),
          [=](Device& device, RandomWeights& random) {
            const MatrixView weights = random.matrix(type, inputs, outputs, gain);
            Operation operation = head_operation(device, weights);
            operation.formula = [=](std::span<const float> x, Arithmetic arithmetic) {
              return bounded_product(weights, x, arithmetic);
            };
            return operation;
          },
          tolerance_for(type)};
}

Case product(TensorType type, int inputs, int outputs) {
  return product(fmt::format("product_{}_{}x{}", info(type).name, outputs, inputs), type, inputs, outputs);
}

Case layer(TensorType type, int streams) {
  return {fmt::format("layer_{}", info(type).name),
          [=](Device& device, RandomWeights& random) {
            const int width = 96;
            const std::shared_ptr read = streams == 1
                                             ? device.make(ops::NormWeights{norm_scale(random, width), kEpsilon})
                                             : device.make(hyper_weights(random, type, width, 32, true));
            const std::shared_ptr block = device.make(expert(random, type, type, width, 160));
            const ops::Residual r = make_residual(device, streams, width);
            const ops::Rows x = device.make_rows(width);
            Operation operation;
            operation.head = device.make_head(random.matrix(type, width, 77));
            operation.embeddings = random.matrix(Q8_0, width, kTableRows, 10);
            operation.outputs = {{"streams", r.streams}};
            operation.apply = [=, &device, head = operation.head](const Step& step) {
              device.embed(step, r);
              read->apply(step, r, x);
              block->apply(step, x, r.update);
              read->apply(step, r, x);
              head->apply(step, x);
            };
            return operation;
          },
          tolerance_for(type)};
}

Case draft(TensorType type, int streams, bool norm_each_stream, int width) {
  return {fmt::format("draft_{}_{}", info(type).name, width),
          [=](Device& device, RandomWeights& random) {
            const std::shared_ptr join = device.make(
                ops::JoinWeights{streams, norm_each_stream, norm_scale(random, width),
                                 norm_scale(random, streams * width), random.matrix(type, 2 * width, width), kEpsilon});
            const std::shared_ptr read = streams == 1
                                             ? device.make(ops::NormWeights{norm_scale(random, width), kEpsilon})
                                             : device.make(hyper_weights(random, type, width, 32, false));
            const ops::Residual r = make_residual(device, streams, width);
            const ops::Rows x = device.make_rows(width);
            Operation operation{.inputs = {{r.streams}, {r.gains}, {r.update}},
                                .unspecified = {r.streams, r.gains, r.update},
                                .head = device.make_head(random.matrix(type, width, 77)),
                                .embeddings = random.matrix(Q8_0, width, kTableRows),
                                .draft = true};
            operation.apply = [=, &device, head = operation.head](const Step& step) {
              join->apply(step, r.streams, r);
              if (step.outputs.empty()) return;
              device.narrow(step, r);
              Step narrowed = step;
              narrowed.embeddings.rows = step.mixed_rows();
              std::iota(narrowed.outputs.begin(), narrowed.outputs.end(), 0);
              read->apply(narrowed, r, x);
              head->apply(narrowed, x);
            };
            return operation;
          },
          tolerance_for(type)};
}

Case shortlist(TensorType type) {
  Case made{fmt::format("shortlist_{}", info(type).name),
            [=](Device& device, RandomWeights& random) {
              const MatrixView weights = random.matrix(type, 256, 2085);
              Operation operation = head_operation(device, weights);
              operation.head->allow_shortlists();
              operation.draft = operation.only_best = true;
              operation.inputs[0].generate = [=](int seed) {
                ops::Vector row(weights.columns);
                dequantise(weights.slice(weights.rows - 1 - seed / 16 % 16 * 131, 1), row.data());
                for (float& value : row) value *= 8;
                return row;
              };
              return operation;
            },
            tolerance_for(type)};
  made.tokens = made.decoded = 7;
  return made;
}

int width_for(TensorType type, int wanted) { return round_up(wanted, info(type).block_values); }

double tolerance_for(TensorType type) { return is_quantised(type) ? kInt8Tolerance : kFloatTolerance; }

Operation block_operation(Device& device, std::shared_ptr<ops::Block> block, int width, TensorType type) {
  const ops::Rows x = device.make_rows(width), y = device.make_rows(width);
  return {.apply = [=](const Step& step) { block->apply(step, x, y); }, .inputs = {{x, type}}, .outputs = {{"y", y}}};
}

Operation head_operation(Device& device, const MatrixView& weights) {
  const std::shared_ptr head = device.make_head(weights);
  const ops::Rows x = device.make_rows(weights.columns);
  return {.apply = [=](const Step& step) { head->apply(step, x); },
          .inputs = {{x, weights.type}},
          .head = head,
          .head_weights = weights};
}

ops::MixtureWeights lone_expert(RandomWeights& random, const ops::FeedForwardWeights& expert) {
  const int width = expert.down.rows;
  const MatrixView in = random.matrix(Q8_0, width, 32, 0), out = random.matrix(Q8_0, 32, width, 0);
  return {1, random.matrix(F32, width, 2), {expert, expert}, random.matrix(F32, width, 1), {in, in, out}};
}

}  // namespace terrace::contract
