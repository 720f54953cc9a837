#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "format/json.h"
#include "format/safetensors.h"
#include "model/architecture.h"
#include "model/keys.h"
#include "model/rope.h"
#include "model/safetensors_names.h"
#include "model/source.h"

namespace terrace::model {
namespace {

using nlohmann::json;

template <class T>
T convert(const json& value, std::string_view key) {
  const auto require = [&](bool fits, std::string_view kind) {
    if (!fits) fail("{} in config.json is {:.80}, but must be {}", key, value.dump(), kind);
  };
  if constexpr (std::is_same_v<T, bool>) {
    require(value.is_boolean(), "true or false");
  } else if constexpr (std::is_same_v<T, int64_t>) {
    require(value.is_number_integer() && std::abs(value.get<double>()) < 0x1p62, "an integer below 2^62");
  } else if constexpr (std::is_same_v<T, double>) {
    require(value.is_number(), "a number");
  } else if constexpr (std::is_same_v<T, std::string>) {
    require(value.is_string(), "a string");
  } else {
    require(value.is_object(), "an object");
  }
  return value.get<T>();
}

/// A null counts as absent, as it does for transformers.
template <class T>
std::optional<T> lookup(const json& object, std::string_view key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  return convert<T>(*found, key);
}

template <class T>
T require(const json& object, std::string_view key) {
  const std::optional<T> value = lookup<T>(object, key);
  if (!value) fail("the model does not give {} in config.json", key);
  return *value;
}

/// A lone value counts as a list of one.
template <class T>
std::vector<T> lookup_list(const json& object, std::string_view key) {
  std::vector<T> values;
  const auto found = object.find(key);
  if (found == object.end()) return values;
  for (const json& value : *found) values.push_back(convert<T>(value, key));
  return values;
}

/// The settings of the text model, which a multimodal model nests in its own.
json read_text_config(const std::filesystem::path& folder) {
  const json outer = read_json_object(folder / "config.json");
  if (outer.contains("quantization_config") && !outer["quantization_config"].is_null()) {
    fail("config.json has a quantization_config, but safetensors must be BF16, F16 or F32; use a GGUF");
  }
  json config = lookup<json>(outer, "text_config").value_or(outer);
  for (const char* key : {"model_type", "tie_word_embeddings"}) {
    if (outer.contains(key)) config[key] = outer[key];
  }
  return config;
}

template <class T>
void require_default(const json& config, std::string_view key, const T& supported) {
  const T value = lookup<T>(config, key).value_or(supported);
  if (value != supported) fail("{} in config.json is {}, but only {} is supported", key, value, supported);
}

YarnScaling read_yarn(const json& rope, int context) {
  YarnScaling yarn;
  yarn.original_context = lookup<double>(rope, "original_max_position_embeddings").value_or(context);
  yarn.factor = lookup<double>(rope, "factor").value_or(context / yarn.original_context);
  yarn.slow_turns = lookup<double>(rope, "beta_slow").value_or(yarn.slow_turns);
  yarn.fast_turns = lookup<double>(rope, "beta_fast").value_or(yarn.fast_turns);
  yarn.whole_pairs = lookup<bool>(rope, "truncate").value_or(true);
  yarn.amplitude = lookup<double>(rope, "attention_factor");
  require_default(rope, "mscale_all_dim", 0.0);
  return yarn;
}

class SafetensorsSource final : public Source {
 public:
  explicit SafetensorsSource(const std::filesystem::path& folder)
      : config_(read_text_config(folder)),
        architecture_(architecture_of_model_type(require<std::string>(config_, "model_type"))),
        files_(folder) {
    require_default<std::string>(config_, "hidden_act", "silu");
    require_default(config_, "use_sliding_window", false);
    require_default(config_, "norm_topk_prob", true);
    for (const std::string& type : lookup_list<std::string>(config_, "layer_types")) {
      if (type != "linear_attention" && type != "full_attention" && type != "qwen_sparse_attention") {
        fail("layer_types in config.json has '{:.80}', which is not supported", type);
      }
    }
    for (const char* prefix : {"model.language_model.", "language_model.", ""}) {
      if (contains(prefix + std::string(safetensors_name("token_embd")))) prefix_ = prefix;
    }
  }

  const Architecture& architecture() const override { return architecture_; }
  const Gguf* gguf() const override { return nullptr; }
  bool has_trunk() const override { return true; }

  std::optional<int> draft_layer() const override {
    return contains(safetensors_draft_name("nextn.enorm")) ? std::optional(layers_) : std::nullopt;
  }

  std::string key_name(std::string_view key) const override {
    return fmt::format("{} in config.json", config_key(key));
  }

  std::optional<std::vector<bool>> recurrent_layers() const override {
    std::vector<bool> recurrent;
    for (const std::string& type : lookup_list<std::string>(config_, "layer_types")) {
      recurrent.push_back(type == "linear_attention");
    }
    return recurrent.empty() ? std::nullopt : std::optional(recurrent);
  }

  int64_t indexer_block_tokens(int /*layer*/) const override {
    return find_integer(keys::kIndexerBlockTokens.name).value_or(0);
  }

  std::vector<int64_t> ngram_layers() const override {
    std::vector<int64_t> layers = lookup_list<int64_t>(config_, "ple_layer_ids");
    for (int64_t& layer : layers) --layer;  // these count from 1
    return layers;
  }

  NgramHash ngram_hash(int layer) const override {
    const auto buffer = [&](std::string_view name) {
      const std::string stored_name = in_layer(layer, fmt::format("ple.ple_embedding.{}", name));
      const IntegerBuffer* found = files_.find_integers(stored_name);
      if (!found) fail("tensor {} is missing, or does not hold integers", stored_name);
      const std::vector<int64_t> values = found->values();
      return std::vector<uint64_t>(values.begin(), values.end());
    };
    const std::vector<int64_t> ends = lookup_list<int64_t>(config_, "eos_token_id");
    if (ends.empty()) fail("the model does not give eos_token_id in config.json");
    return {
        .multipliers = buffer("layer_multipliers"),
        .head_sizes = buffer("ngram_heads_vocab_sizes"),
        .head_offsets = buffer("ngram_heads_offsets"),
        .boundary = in_range("eos_token_id in config.json", ends[0], 0, keys::kVocabulary.most),
    };
  }

  RopeSettings rope(int head_size) const override {
    // Each setting is in the first of these places that has it.
    json rope = json::object();
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
      json group = lookup<json>(config_, key).value_or(json::object());
      if (group.contains("type")) group.emplace("rope_type", group["type"]);  // its older name
      rope.insert(group.begin(), group.end());
    }
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) rope.emplace(key, config_.value(key, json()));

    const double usual_share = architecture_.name.starts_with("qwen35") ? 0.25 : 1;
    const double share = lookup<double>(rope, "partial_rotary_factor").value_or(usual_share);
    if (share <= 0 || share > 1) fail("partial_rotary_factor in config.json is {:g}, but must be from 0 to 1", share);
    RopeSettings settings{.rotated = static_cast<int64_t>(head_size * share),
                          .base = lookup<double>(rope, "rope_theta").value_or(10000)};

    const std::string type = lookup<std::string>(rope, "rope_type").value_or("default");
    if (type == "linear") {
      settings.scaling = LinearScaling{require<double>(rope, "factor")};
    } else if (type == "yarn") {
      settings.scaling = read_yarn(rope, get(keys::kContext));
    } else if (type == "llama3") {
      settings.scaling = Llama3Scaling{.factor = require<double>(rope, "factor"),
                                       .original_context = require<double>(rope, "original_max_position_embeddings"),
                                       .slow_turns = require<double>(rope, "low_freq_factor"),
                                       .fast_turns = require<double>(rope, "high_freq_factor")};
    } else if (type != "default") {
      fail("rope_type in config.json is '{:.80}', but must be default, linear, yarn or llama3", type);
    }
    return settings;
  }

  ops::Activation delta_net_gate() const override {
    const std::string type = lookup<std::string>(config_, "output_gate_type").value_or("silu");
    if (type == "sigmoid") return ops::Activation::sigmoid;
    if (type != "silu") fail("output_gate_type in config.json is '{:.80}', but must be sigmoid or silu", type);
    return ops::Activation::silu;
  }

  bool may_tie_head() const override { return lookup<bool>(config_, "tie_word_embeddings").value_or(false); }

  std::string tensor_name(int layer, std::string_view name) const override {
    if (name == "output") return "lm_head.weight";
    if (name == "cls.output") return "score.weight";
    if (name.starts_with("nextn.")) return std::string(safetensors_draft_name(name));
    const std::string_view translated = safetensors_name(name);
    if (translated.empty()) return {};
    return layer == kGlobal ? prefix_ + std::string(translated) : in_layer(layer, translated);
  }

  std::string expert_name(int layer, std::string_view name, int expert) const override {
    return in_layer(layer, fmt::format("mlp.experts.{}.{}", expert, safetensors_expert_name(name)));
  }

  std::vector<std::string> ngram_table_names(int layer) const override {
    const std::string stem = in_layer(layer, "ple.ple_embedding.ngram_embedding");
    const auto part = [&](size_t index) { return fmt::format("{}.shard_{}.weight", stem, index); };
    if (contains(stem + ".weight")) return {stem + ".weight"};
    std::vector<std::string> names{part(0)};
    while (contains(part(names.size()))) names.push_back(part(names.size()));
    return names;
  }

 private:
  std::string in_layer(int layer, std::string_view name) const {
    if (layer == layers_) return fmt::format("mtp.layers.0.{}", name);
    return fmt::format("{}layers.{}.{}", prefix_, layer, name);
  }

  std::optional<int64_t> find_integer(std::string_view key) const override {
    return config_key(key).empty() ? std::nullopt : lookup<int64_t>(config_, config_key(key));
  }

  std::optional<double> find_real(std::string_view key) const override {
    return lookup<double>(config_, config_key(key));
  }

  const TensorSet& tensors() const override { return files_.tensors(); }

  bool is_optional(std::string_view name) const override {
    return name.starts_with("mtp.") || name.starts_with("model.visual.") || name.starts_with("visual.") ||
           name.ends_with(".rotary_emb.inv_freq");
  }

  bool is_in_draft_layer(std::string_view name) const override { return name.starts_with("mtp.layers.0."); }

  json config_;
  const Architecture& architecture_;
  Safetensors files_;
  std::string prefix_ = "model.";
  int layers_ = get(keys::kLayers);
};

}  // namespace

std::unique_ptr<Source> open_safetensors(const std::filesystem::path& folder) {
  return std::make_unique<SafetensorsSource>(folder);
}

}  // namespace terrace::model
