#include "cli/models/published.h"

#include <strings.h>

namespace terrace::cli {
namespace {

using enum TensorType;
using Types = std::vector<TypeRule>;

constexpr Dimensions flash_next(int experts = 512) {
  return {"qwen4exp", 248320, 262144, 48, 2560, 24, 2, 256, 640, 48, experts, 10};
}

// clang-format off
//                                 architecture vocabulary context layers width heads kv size inner
constexpr Dimensions kQwen36_35B  {"qwen35moe", 248320,    262144, 40,    2048, 16,   2, 256, 512,   32, 256, 8};
constexpr Dimensions kQwen3_8B    {"qwen3",     151936,    40960,  36,    4096, 32,   8, 128, 12288};
constexpr Dimensions kQwen3_4B    {"qwen3",     151936,    40960,  36,    2560, 32,   8, 128, 9728,  0,  0,   0, true};
constexpr Dimensions kQwen3_1_7B  {"qwen3",     151936,    40960,  28,    2048, 16,   8, 128, 6144,  0,  0,   0, true};
constexpr Dimensions kSmolLm2_135M{"llama",     49152,     8192,   30,    576,  9,    3, 64,  1536,  0,  0,   0, true};
// clang-format on

/// The last shard of each of these Flash-Next releases.
constexpr int64_t kNgramShardBytes = 28'800'138'432;

Types ista(Types types) {
  types.insert(types.end(), {{"per_layer_token_embd", {{IQ4_NL}}}, {"*", {{BF16}}}});
  return types;
}

Types unsloth(Types types) {
  types.insert(types.end(), {{"per_layer_token_embd", {{IQ4_NL}}},
                             {"indexer.*", {{BF16}}},
                             {"*_inject", {{F32}}},
                             {"ffn_gate_inp*", {{F32}}},
                             {"ssm_[ab]*", {{F32}}},
                             {"*", {{Q8_0}}}});
  return types;
}

Types ista_q2_0() {
  return ista({
      {"ffn_*_exps", {{Q2_0}}},
      {"attn_qkv", {{Q3_K, 18}, {IQ4_XS, 13}, {Q4_K, 4}, {Q2_0, 1}}},
      {"attn_gate", {{Q3_K, 25}, {IQ4_XS, 4}, {Q2_0, 4}, {Q4_K, 3}}},
      {"ssm_out", {{IQ4_XS, 17}, {Q4_K, 11}, {Q3_K, 3}, {Q5_K, 3}, {Q6_K, 2}}},
      {"attn_q", {{Q3_K, 6}, {IQ4_XS, 4}, {Q2_0, 2}}},
      {"attn_k", {{IQ4_XS, 4}, {Q3_K, 3}, {Q4_K, 2}, {Q5_K, 2}, {Q6_K, 1}}},
      {"attn_v", {{IQ4_XS, 3}, {Q5_K, 3}, {Q6_K, 3}, {Q4_K, 2}, {Q3_K, 1}}},
      {"attn_output", {{Q4_K, 4}, {Q5_K, 4}, {Q6_K, 4}}},
      {"ffn_gate_shexp", {{Q2_0, 21}, {Q3_K, 13}, {IQ4_XS, 6}, {Q4_K, 6}, {Q5_K, 1}, {Q6_K, 1}}},
      {"ffn_up_shexp", {{Q3_K, 21}, {Q2_0, 13}, {Q4_K, 6}, {IQ4_XS, 5}, {Q5_K, 2}, {Q6_K, 1}}},
      {"ffn_down_shexp", {{Q2_0, 16}, {Q4_0, 16}, {IQ4_NL, 7}, {Q5_0, 7}, {Q8_0, 2}}},
      {"token_embd", {{Q3_K}}},
      {"output", {{Q5_K}}},
      {"ple_key", {{Q2_0}}},
  });
}

Types ista_iq2_xs() {
  return ista({
      {"ffn_down_exps", {{Q2_0}}},
      {"ffn_*_exps", {{IQ2_S, 34}, {IQ2_XXS, 11}, {IQ1_M, 3}}},
      {"attn_qkv", {{IQ4_XS, 35}, {IQ3_S, 1}}},
      {"attn_gate", {{IQ4_XS, 22}, {IQ3_S, 11}, {Q6_K, 3}}},
      {"ssm_out", {{IQ4_XS, 29}, {IQ3_S, 6}, {Q6_K, 1}}},
      {"attn_q", {{IQ4_XS, 11}, {IQ3_S, 1}}},
      {"attn_k", {{IQ4_XS, 8}, {Q6_K, 3}, {IQ3_S, 1}}},
      {"attn_v", {{IQ4_XS, 7}, {Q6_K, 5}}},
      {"attn_output", {{IQ4_XS, 10}, {IQ3_S, 1}, {Q6_K, 1}}},
      {"ffn_gate_shexp", {{IQ4_XS, 31}, {IQ3_S, 9}, {Q6_K, 8}}},
      {"ffn_up_shexp", {{IQ4_XS, 26}, {IQ3_S, 14}, {Q6_K, 8}}},
      {"ffn_down_shexp", {{IQ4_NL, 36}, {Q8_0, 7}, {Q2_0, 5}}},
      {"token_embd", {{IQ4_XS}}},
      {"output", {{IQ4_XS}}},
  });
}

Types ista_iq3_xxs() {
  return ista({
      {"ffn_down_exps", {{IQ4_NL, 18}, {Q2_0, 30}}},
      {"ffn_*_exps", {{IQ3_S, 13}, {IQ3_XXS, 6}, {IQ2_S, 10}, {IQ2_XS, 10}, {IQ2_XXS, 9}}},
      {"attn_qkv", {{Q6_K, 14}, {IQ4_XS, 11}, {Q4_K, 8}, {Q5_K, 3}}},
      {"attn_gate", {{IQ4_XS, 11}, {IQ3_S, 10}, {Q4_K, 7}, {Q6_K, 5}, {Q5_K, 3}}},
      {"ssm_out", {{Q6_K, 19}, {IQ4_XS, 6}, {Q4_K, 4}, {Q5_K, 4}, {IQ3_S, 3}}},
      {"attn_q", {{IQ4_XS, 4}, {Q6_K, 4}, {Q4_K, 3}, {IQ3_S, 1}}},
      {"attn_k", {{Q6_K, 6}, {IQ4_XS, 2}, {Q4_K, 2}, {IQ3_S, 1}, {Q5_K, 1}}},
      {"attn_v", {{Q6_K, 9}, {IQ4_XS, 2}, {Q4_K, 1}}},
      {"attn_output", {{Q6_K, 10}, {Q4_K, 1}, {Q5_K, 1}}},
      {"ffn_gate_shexp", {{IQ4_XS, 21}, {IQ3_S, 13}, {Q4_K, 12}, {Q5_K, 1}, {Q6_K, 1}}},
      {"ffn_up_shexp", {{IQ3_S, 27}, {IQ4_XS, 10}, {Q4_K, 7}, {Q6_K, 3}, {Q5_K, 1}}},
      {"ffn_down_shexp", {{IQ4_NL, 40}, {Q2_0, 8}}},
      {"token_embd", {{IQ3_S}}},
      {"output", {{Q5_K}}},
  });
}

/// Also those of the Coder model.
Types ista_iq3_s() {
  return ista({
      {"ffn_down_exps", {{IQ4_NL, 39}, {Q2_0, 9}}},
      {"ffn_*_exps", {{IQ4_XS, 1}, {IQ3_S, 10}, {IQ3_XXS, 17}, {IQ2_S, 20}}},
      {"attn_qkv", {{Q6_K, 22}, {Q5_K, 10}, {Q4_K, 2}, {IQ4_XS, 2}}},
      {"attn_gate", {{Q6_K, 14}, {Q4_K, 10}, {IQ4_XS, 8}, {Q5_K, 4}}},
      {"ssm_out", {{Q6_K, 29}, {Q5_K, 4}, {Q4_K, 3}}},
      {"attn_q", {{Q6_K, 5}, {IQ4_XS, 3}, {Q5_K, 3}, {Q4_K, 1}}},
      {"attn_k", {{Q6_K, 11}, {IQ4_XS, 1}}},
      {"attn_v", {{Q6_K, 10}, {Q5_K, 2}}},
      {"attn_output", {{Q6_K, 11}, {Q4_K, 1}}},
      {"ffn_gate_shexp", {{Q4_K, 16}, {IQ4_XS, 15}, {Q6_K, 13}, {Q5_K, 4}}},
      {"ffn_up_shexp", {{Q4_K, 14}, {IQ4_XS, 13}, {Q6_K, 13}, {Q5_K, 8}}},
      {"ffn_down_shexp", {{IQ4_NL, 47}, {Q8_0, 1}}},
      {"token_embd", {{IQ4_XS}}},
      {"output", {{Q6_K}}},
  });
}

Types unsloth_q4_k_xl() {
  return unsloth({{"ffn_down_exps", {{Q8_0, 5}, {Q5_1, 43}}}, {"ffn_*_exps", {{Q5_K, 1}, {Q4_K, 47}}}});
}

/// Which dense matrices are Q6_K is inferred from the files' size.
Types unsloth_iq4_xs() {
  return unsloth({
      {"ffn_down_exps", {{Q5_0, 33}, {IQ4_NL, 13}, {Q2_0, 2}}},
      {"ffn_*_exps", {{IQ4_XS, 17}, {IQ3_XXS, 28}, {IQ2_S, 3}}},
      {"attn_*", {{Q6_K}}},
      {"ffn_gate_shexp", {{Q6_K}}},
      {"token_embd", {{IQ4_XS}}},
      {"output", {{Q6_K}}},
  });
}

Types unsloth_35b_q4_k_m() {
  return unsloth({{"ffn_down_exps", {{Q6_K, 3}, {Q5_K, 38}}}, {"ffn_*_exps", {{Q4_K}}}, {"output", {{Q6_K}}}});
}

/// llama.cpp's recipe, for 36 layers. The matrix that gives the logits has more bits.
Types q4_k_m(const char* head) {
  return {{head, {{Q6_K}}}, {"attn_v", {{Q6_K, 18}, {Q4_K}}}, {"ffn_down", {{Q6_K, 18}, {Q4_K}}}, {"*", {{Q4_K}}}};
}

}  // namespace

std::span<const PublishedModel> published_models() {
  static const PublishedModel models[] = {
      {"flash-next:ud-q4_k_xl",
       "hf:unsloth/Qwen3.8-Flash-Next-GGUF:UD-Q4_K_XL",
       10'946'618 + 49'720'539'552 + 32'803'030'176 + kNgramShardBytes,
       {flash_next(), unsloth_q4_k_xl()}},
      {"flash-next:ud-iq4_xs",
       "hf:unsloth/Qwen3.8-Flash-Next-GGUF:UD-IQ4_XS",
       10'946'618 + 49'604'491'008 + 15'256'783'680 + kNgramShardBytes,
       {flash_next(), unsloth_iq4_xs()}},
      {"flash-next:iq3_s",
       "hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:IQ3_S",
       54'817'524'224 + kNgramShardBytes,
       {flash_next(), ista_iq3_s()}},
      {"flash-next:iq3_xxs",
       "hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:IQ3_XXS",
       47'039'860'096 + kNgramShardBytes,
       {flash_next(), ista_iq3_xxs()}},
      {"flash-next:iq2_xs",
       "hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:IQ2_XS",
       39'225'954'592 + kNgramShardBytes,
       {flash_next(), ista_iq2_xs()}},
      {"flash-next:q2_0",
       "hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:Q2_0",
       37'623'740'192 + kNgramShardBytes,
       {flash_next(), ista_q2_0()}},
      {"flash-next:coder",
       "hf:ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF:IQ1_M",
       29'608'446'496 + kNgramShardBytes,
       {flash_next(256), ista_iq3_s()}},
      {"qwen3.6:35b-a3b",
       "hf:unsloth/Qwen3.6-35B-A3B-MTP-GGUF:UD-Q4_K_M",
       22'663'387'424,
       {kQwen36_35B, unsloth_35b_q4_k_m(), Sketch::Holds::trunk_and_draft_head}},
      {"qwen3:8b", "hf:Qwen/Qwen3-8B-GGUF:Q4_K_M", 5'027'783'488, {kQwen3_8B, q4_k_m("output")}},
      {"qwen3:4b", "hf:Qwen/Qwen3-4B-GGUF:Q4_K_M", 2'497'280'256, {kQwen3_4B, q4_k_m("token_embd")}},
      {"qwen3:1.7b", "hf:Qwen/Qwen3-1.7B-GGUF:Q8_0", 1'834'426'016, {kQwen3_1_7B, {{"*", {{Q8_0}}}}}},
      {"smollm2:135m", "hf:HuggingFaceTB/SmolLM2-135M-Instruct", 271'170'520, {kSmolLm2_135M, {{"*", {{BF16}}}}}},
  };
  return models;
}

std::optional<PublishedHead> published_head(std::string_view architecture) {
  if (architecture != "qwen4exp") return std::nullopt;
  const Types types = {{"ffn_down_*", {{Q8_0}}}, {"attn_v", {{Q6_K}}},    {"hc_ffn_down", {{Q6_K}}},
                       {"*hc_*_up", {{Q5_0}}},   {"indexer.*", {{BF16}}}, {"ffn_gate_inp*", {{F32}}},
                       {"*", {{Q4_K}}}};
  return {{"unsloth/Qwen3.8-Flash-Next-GGUF", 1'907'151'936, {flash_next(), types, Sketch::Holds::draft_head}}};
}

std::string expand_short_name(const std::string& name) {
  for (const PublishedModel& model : published_models()) {
    if (strcasecmp(name.c_str(), std::string(model.name).c_str()) != 0) continue;
    if (std::error_code absent; !std::filesystem::exists(name, absent)) return std::string(model.hub_name);
  }
  return name;
}

}  // namespace terrace::cli
