#include "contract/cases.h"

#include <algorithm>

#include "base/error.h"
#include "contract/case_makers.h"
#include "contract/sums.h"

namespace terrace::contract {
namespace {

using enum TensorType;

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

}  // namespace terrace::contract
