#include "contract/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"
#include "contract/formulas.h"
#include "contract/sums.h"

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

Case norm(int width) {
  return {
      fmt::format("norm_{}", width),
      [=](Device& device, RandomWeights& random) {
        return read_operation(device, device.make(ops::NormWeights{norm_scale(random, width), 0.1F}), 1, width, true);
      },
      kFloatTolerance};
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

Case delta_net(std::string_view name, TensorType type, int keys, int values, ops::HeadOrder order, ops::Activation gate,
               int tokens, int size = 128, int width = 96) {
  return {fmt::format("delta_net_{}", name),
          [=](Device& device, RandomWeights& random) {
            ops::DeltaNetWeights weights = delta_net_weights(random, type, width, keys, values, size);
            weights.order = order;
            weights.gate_activation = gate;
            return block_operation(device, device.make(weights), width, type);
          },
          tolerance_for(type), tokens, std::min(tokens, 11)};
}

struct AttentionShape {
  TensorType type;
  int heads, kv_heads, size, rotated;
  bool gated = false, normed = true;
  ops::RopePairs pairs = ops::RopePairs::halves;
  int blocks = 0;  ///< that an indexer selects
  float index_gain = 1;
  int lead = 0;
};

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

Case attention(std::string_view name, const AttentionShape& shape, int tokens, int near_ties = 0) {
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

/// With partial tiles and spans, as far as `type` allows. If `routed`, it is the one expert of a mixture.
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

/// Steps with one row less than a tile of rows, with a whole tile and with one row more.
Case row_counts(TensorType type) {
  Case test_case = plain_feed_forward(fmt::format("row_counts_{}", info(type).name), type, 32, 32);
  test_case.prompt_cuts = {15, 16, 17, 127, 128, 129};
  test_case.tokens = 443;
  return test_case;
}

/// Takes the blocks of Hopper's F16 product through several jobs each, in batches of several sizes.
Case many_jobs() {
  Case test_case = plain_feed_forward("feed_forward_large_F16", F16, 96, 8480);
  test_case.large = true;
  test_case.prompt_cuts = {1, 17, 33, 65, 129};
  test_case.tokens = 245;
  return test_case;
}

struct MixtureShape {
  TensorType in, out, shared;
  int width, inner, experts, used;
  float router_gain = 1;
  TensorType router = F32;
};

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

Case mixture(std::string_view name, const MixtureShape& shape, int tokens) {
  return {fmt::format("mixture_{}", name),
          [=](Device& device, RandomWeights& random) {
            return block_operation(device, device.make(mixture_weights(random, shape)), shape.width, shape.in);
          },
          tolerance_for(shape.in), tokens, 9};
}

Case product(std::string name, TensorType type, int inputs, int outputs, float gain = 1) {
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

/// Operations that feed each other through the device's own rows, rounded copies included.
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

/// The start of a draft head, and logits from the rows that it narrows to.
Case draft(TensorType type, int streams, bool norm_each_stream, int width = 160) {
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

/// A head that may guess from a shortlist. Each input is close to one of its rows, the last among them.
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

Case shortened(Case test_case, int tokens) {
  test_case.tokens = test_case.decoded = tokens;
  return test_case;
}

std::vector<Case> operation_cases() {
  using enum ops::HeadOrder;
  using enum ops::Activation;
  return {
      norm(96),
      hyper(BF16, 96, 32, true),
      hyper(Q8_0, 160, 320, true),
      hyper(Q4_0, 64, 96, false),
      ngram(BF16, IQ4_NL),
      ngram(Q8_0, BF16),
      delta_net("tiled", BF16, 2, 4, tiled, sigmoid, 71),
      delta_net("grouped", F16, 2, 4, grouped, silu, 19),
      delta_net("quantised", Q8_0, 1, 3, tiled, sigmoid, 19),
      attention("64_plain", {BF16, 3, 1, 64, 64, false, false, ops::RopePairs::adjacent}, 37),
      attention("64_two_pages", {F16, 2, 2, 64, 32}, 261),
      attention("128", {Q8_0, 4, 2, 128, 128}, 37),
      attention("256_gated", {BF16, 4, 2, 256, 64, true}, 19),
      attention("256_sparse",
                {.type = Q8_0, .heads = 12, .kv_heads = 1, .size = 256, .rotated = 64, .gated = true, .blocks = 3}, 30,
                1),
      attention("64_sparse_two_pages",
                {.type = BF16, .heads = 2, .kv_heads = 1, .size = 64, .rotated = 64, .blocks = 20}, 266, 8),
      attention("64_sparse_ties",
                {.type = BF16, .heads = 2, .kv_heads = 1, .size = 64, .rotated = 32, .blocks = 2, .index_gain = 0}, 27),
      attention("64_sparse_start", {.type = F32, .heads = 2, .kv_heads = 1, .size = 64, .rotated = 32, .blocks = 2},
                18),
      attention("64_sparse_lead",
                {.type = BF16, .heads = 2, .kv_heads = 1, .size = 64, .rotated = 64, .blocks = 40, .lead = 1}, 266, 8),
      draft(Q8_0, 4, false),
      draft(BF16, 4, true),
      draft(F16, 1, false),
      shortlist(Q8_0),
      shortened(product("head_leaders", Q8_0, 32, 9001), 3),
      mixture("Q2_0", {Q2_0, Q2_0, Q8_0, 128, 64, 40, 10}, 19),
      mixture("mixed", {IQ3_S, IQ4_NL, Q5_0, 256, 96, 5, 2}, 19),
      mixture("whole_spans", {IQ3_S, IQ4_NL, Q6_K, 256, 256, 20, 10}, 19),
      mixture("BF16", {BF16, BF16, BF16, 96, 32, 3, 2}, 70),
      mixture("ties", {Q4_0, Q4_0, Q4_0, 64, 32, 7, 3, 0}, 9),
      mixture("bf16_router", {Q4_K, Q5_0, Q8_0, 768, 160, 5, 2, 1, BF16}, 11),
      product("head_ties", Q8_0, 320, 70, 0),
      product(Q6_K, 512, 1000),
      product(BF16, 320, 333),
      row_counts(Q8_0),
      row_counts(BF16),
      row_counts(F16),
      layer(Q8_0, 4),
      layer(Q4_0, 1),
      layer(BF16, 1),

      // The widths, ranks and head counts of Qwen3.8-Flash-Next, which size its launches.
      norm(2560),
      shortened(hyper(Q8_0, 2560, 320, true), 3),
      shortened(hyper(BF16, 2560, 320, true), 5),
      delta_net("served", Q8_0, 16, 48, tiled, sigmoid, 3),
      attention("served", {.type = Q8_0, .heads = 24, .kv_heads = 2, .size = 256, .rotated = 64, .gated = true}, 5),
      mixture("served_routing", {Q2_0, Q2_0, Q8_0, 64, 64, 512, 10}, 3),
      mixture("served_width", {Q2_0, Q2_0, Q8_0, 2560, 640, 2, 1}, 2),
      product(Q4_K, 6144, 33),
      product(BF16, 10240, 4),
  };
}

/// Whole layers of Qwen3.8-Flash-Next, and products that fill a large card. Some chips have kernels just for these.
void add_large_shapes(std::vector<Case>& all) {
  for (const Case& shape : {
           delta_net("large", Q4_0, 16, 48, ops::HeadOrder::tiled, ops::Activation::sigmoid, 3, 128, 2560),
           mixture("large_router", {Q2_0, Q2_0, Q8_0, 2560, 64, 512, 10, 1, BF16}, 3),
           mixture("large_experts", {Q2_0, Q2_0, Q8_0, 2560, 640, 11, 10}, 3),
           plain_feed_forward("feed_forward_large", Q4_0, 1024, 16384),
           product(Q4_0, 1024, 32768),
           draft(Q8_0, 4, false, 2560),
           hyper(Q6_K, 2560, 320, true),
       }) {
    all.emplace_back(shortened(shape, 3)).large = true;
  }
  all.push_back(many_jobs());
}

Case cached_as(ops::KvType kv, int resident_tokens, Case test_case) {
  test_case.kv = kv;
  test_case.resident_tokens = resident_tokens;
  return test_case;
}

/// Caches of codes, and pages in RAM. A row needs all of 8 resident tokens, and a window overflows them.
void add_other_caches(std::vector<Case>& all) {
  using enum ops::KvType;
  const AttentionShape sparse{.type = BF16, .heads = 4, .kv_heads = 2, .size = 64, .rotated = 32, .blocks = 2};
  const AttentionShape wide{
      .type = BF16, .heads = 2, .kv_heads = 1, .size = 256, .rotated = 64, .gated = true, .blocks = 3};
  const AttentionShape draft{
      .type = BF16, .heads = 1, .kv_heads = 1, .size = 32, .rotated = 32, .blocks = 2, .lead = 1};
  for (const Case& test_case : {
           cached_as(int8, 0, attention("int8_160_decoded", {F32, 2, 2, 160, 32, false, false}, 7)),
           cached_as(int8, 0, attention("int8_128", {BF16, 1, 1, 128, 128}, 70)),
           cached_as(int8, 0, attention("int8_256_sparse", wide, 20)),
           cached_as(f16, 8, attention("in_ram", sparse, 27)),
           cached_as(int8, 24, attention("int8_in_ram_lead", draft, 27)),
       }) {
    all.push_back(test_case);
  }
  // These go more than once round the ring of Hopper's flash attention.
  for (const int size : {128, 256}) {
    const Case two_pages = attention(fmt::format("int8_long_{}", size), {BF16, 4, 2, size, 64}, 300);
    all.emplace_back(cached_as(int8, 0, two_pages)).large = true;
  }
}

void add_odd_shapes(std::vector<Case>& all) {
  for (Case odd : {
           norm(37),
           hyper(F16, 21, 7, true),
           delta_net("heads_of_20", F32, 1, 2, ops::HeadOrder::grouped, ops::Activation::silu, 19, 20),
           attention("24_wide_group", {F32, 100, 1, 24, 8}, 5),
           attention("80_sparse_chunks",
                     {.type = F32, .heads = 2, .kv_heads = 2, .size = 80, .rotated = 16, .blocks = 33}, 150),
           cached_as(ops::KvType::int8, 0, attention("int8_80", {F32, 2, 2, 80, 16}, 131)),
           mixture("odd_and_crowded", {F16, F32, BF16, 45, 19, 2, 2}, 110),
       }) {
    odd.cpu_only = true;
    odd.results_from = Form::quick;
    all.push_back(odd);
  }
}

void add_product_cases(std::vector<Case>& all) {
  for (const TypeInfo& type : kTensorTypes) {
    all.push_back(embed(type.type, type.block_values == 256 ? 4 : 1));
    all.push_back(product(fmt::format("product_{}", type.name), type.type, width_for(type.type, 320), 45));
    all.push_back(feed_forward(type.type, false));
    all.push_back(feed_forward(type.type, true));
  }
  // The least, a tile and a step to either side: tiles have 32 or 128 outputs, and 128 inputs that come in 32s.
  constexpr std::pair<int, int> kEdges[] = {{32, 1}, {96, 31}, {128, 32}, {160, 33}, {32, 127}, {64, 128}, {256, 129}};
  for (const TensorType type : {F32, BF16, Q8_0}) {
    for (const auto& [inputs, outputs] : kEdges) all.push_back(product(type, inputs, outputs));
  }
  for (const SumKernel kernel : {SumKernel::product, SumKernel::gated, SumKernel::expert}) {
    for (const TensorType type : {F32, F16, BF16, Q8_0}) all.push_back(cancelling_case(kernel, type));
  }
}

/// Which cases the shorter forms take. A pattern that ends in * stands for every name that starts so.
struct Selection {
  Form form;
  bool all_gates;
  std::vector<std::string_view> patterns;
};

void select(std::vector<Case>& all, const Selection& selection) {
  for (const std::string_view pattern : selection.patterns) {
    bool found = false;
    for (Case& test_case : all) {
      const bool prefix = pattern.ends_with('*') && test_case.name.starts_with(pattern.substr(0, pattern.size() - 1));
      if (!prefix && test_case.name != pattern) continue;
      found = true;
      test_case.results_from = std::min(test_case.results_from, selection.form);
      if (selection.all_gates) test_case.gates_from = std::min(test_case.gates_from, selection.form);
    }
    if (!found) fail("no case is called {}", pattern);
  }
}

std::vector<Case> make_cases() {
  std::vector<Case> all = operation_cases();
  add_large_shapes(all);
  add_other_caches(all);
  add_odd_shapes(all);
  add_product_cases(all);
  select(all, {Form::brief, true, {"layer_Q8_0", "attention_64_sparse_ties", "mixture_ties", "product_BF16"}});
  select(all, {Form::brief,
               false,
               {"norm_96", "ngram_Q8_0", "delta_net_quantised", "attention_256_sparse", "mixture_mixed", "expert_Q2_0",
                "draft_Q8_0_160", "shortlist_Q8_0", "product_Q4_K", "product_Q6_K", "product_IQ2_XS", "hyper_BF16_2560",
                "mixture_bf16_router", "attention_int8_256_sparse", "attention_int8_long_*", "attention_in_ram"}});
  select(all, {Form::quick,
               true,
               {"norm_96", "hyper_BF16_96", "ngram_Q8_0", "delta_net_quantised", "attention_64_plain",
                "attention_64_sparse_start", "attention_in_ram", "attention_int8_160_decoded", "draft_BF16_160",
                "product_Q8_0"}});
  select(all, {Form::quick,
               false,
               {"embed_*", "product_*", "sums_*", "head_*", "hyper_Q8_0_160", "hyper_Q4_0_64", "ngram_BF16",
                "delta_net_grouped", "attention_64_two_pages", "attention_128", "attention_256_gated",
                "attention_int8_*", "mixture_Q2_0", "mixture_BF16", "feed_forward_BF16", "feed_forward_Q4_K",
                "expert_IQ3_S", "row_counts_Q8_0"}});
  return all;
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = make_cases();
  return all;
}

const Case& find_case(std::string_view name) {
  const auto found = std::ranges::find(cases(), name, &Case::name);
  if (found == cases().end()) fail("no case is called {}", name);
  return *found;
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
