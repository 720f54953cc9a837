#include "cli/models/sketch.h"

#include <fnmatch.h>

#include <functional>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"
#include "format/gguf_metadata.h"

namespace terrace::cli {
namespace {

constexpr int kAttentionInterval = 4;
constexpr int kDeltaKeyHeads = 16, kDeltaHeadSize = 128, kTaps = 4;

// Flash-Next's own parts.
constexpr int kStreams = 4, kHyperRank = 320;
constexpr int kIndexerHeads = 4, kIndexerHeadSize = 128, kIndexerBlock = 4, kIndexerTokens = 2048;
constexpr int kNgramLayer = 1, kNgramSize = 3, kNgramHeads = 16, kNgramColumns = 160, kNgramRows = 320'001'536;

class HeaderWriter {
 public:
  void add_text(std::string_view key, std::string_view text) { add_key(key, packed(Type::string) + packed_text(text)); }
  void add_real(std::string_view key, float value) { add_key(key, packed(Type::f32, value)); }
  void add_integer(std::string_view key, int64_t value) { add_key(key, packed(Type::i64, value)); }

  void add_list(std::string_view key, const std::vector<int64_t>& values) {
    std::string bytes = packed(Type::array, Type::i64, uint64_t{values.size()});
    for (const int64_t value : values) bytes += packed(value);
    add_key(key, bytes);
  }

  void add_tensor(std::string_view name, TensorType type, const std::vector<int64_t>& shape) {
    entries_ += packed_text(name) + packed(static_cast<uint32_t>(shape.size()));
    for (const int64_t axis : shape) entries_ += packed(axis);
    entries_ += packed(type, data_bytes_);
    const int64_t values = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    data_bytes_ += round_up(byte_size(type, values), kAlignment);
    ++tensors_;
  }

  std::filesystem::path write(StandIn& stand_in, const std::string& name) const {
    const std::string header = "GGUF" + packed(uint32_t{3}, tensors_, keys_) + values_ + entries_;
    std::filesystem::path path = stand_in.add(name, round_up<int64_t>(std::ssize(header), kAlignment) + data_bytes_);
    stand_in.write(name, 0, header);
    return path;
  }

 private:
  using Type = GgufMetadata::Type;
  static constexpr int64_t kAlignment = 32;

  static std::string packed(const auto&... numbers) {
    return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
  }
  static std::string packed_text(std::string_view text) { return packed(uint64_t{text.size()}) + std::string(text); }

  void add_key(std::string_view key, const std::string& value) {
    values_ += packed_text(key) + value;
    ++keys_;
  }

  std::string values_, entries_;
  uint64_t keys_ = 0, tensors_ = 0;
  int64_t data_bytes_ = 0;
};

class Sketcher {
 public:
  explicit Sketcher(const Sketch& sketch) : sketch_(sketch), model_(sketch.dimensions), width_(model_.width) {
    const bool has_trunk = sketch.holds != Sketch::Holds::draft_head, has_head = sketch.holds != Sketch::Holds::trunk;
    add_keys(has_head ? 1 : 0);
    if (has_trunk) add_trunk();
    if (has_head) add_draft_head();
  }

  const HeaderWriter& header() const { return header_; }

 private:
  bool is_flash_next() const { return model_.architecture == "qwen4exp"; }
  bool is_hybrid() const { return model_.delta_heads > 0; }
  bool is_recurrent(int layer) const { return is_hybrid() && (layer + 1) % kAttentionInterval != 0; }

  std::string key(std::string_view name) const { return fmt::format("{}.{}", model_.architecture, name); }

  void add_integers(std::initializer_list<std::pair<std::string_view, int>> values) {
    for (const auto& [name, value] : values) {
      if (value > 0) header_.add_integer(key(name), value);
    }
  }

  void add_keys(int draft_layers) {
    header_.add_text("general.architecture", model_.architecture);
    header_.add_real(key("attention.layer_norm_rms_epsilon"), 1e-6F);
    add_integers({{"block_count", model_.layers + draft_layers},
                  {"nextn_predict_layers", draft_layers},
                  {"context_length", model_.context},
                  {"embedding_length", model_.width},
                  {"attention.head_count", model_.heads},
                  {"attention.head_count_kv", model_.kv_heads},
                  {"attention.key_length", model_.head_size},
                  {"rope.dimension_count", is_hybrid() ? model_.head_size / 4 : model_.head_size},
                  {"feed_forward_length", model_.inner},
                  {"expert_count", model_.experts},
                  {"expert_used_count", model_.experts_used},
                  {"expert_feed_forward_length", model_.inner},
                  {"expert_shared_feed_forward_length", model_.inner},
                  {"ssm.time_step_rank", model_.delta_heads},
                  {"ssm.group_count", kDeltaKeyHeads},
                  {"ssm.state_size", kDeltaHeadSize},
                  {"ssm.conv_kernel", kTaps}});
    if (!is_flash_next()) return;
    add_integers({{"hyper_connection.count", kStreams},
                  {"hyper_connection.low_rank", kHyperRank},
                  {"attention.indexer.head_count", kIndexerHeads},
                  {"attention.indexer.key_length", kIndexerHeadSize},
                  {"attention.indexer.top_k", kIndexerTokens},
                  {"ple.layers", kNgramLayer},
                  {"ple.ngram_size", kNgramSize},
                  {"ple.heads_per_ngram", kNgramHeads / (kNgramSize - 1)},
                  {"ple.conv_kernel", kTaps},
                  {"ple.eos_token_id", 1}});
    header_.add_list(key("attention.compress_ratios"), std::vector<int64_t>(model_.layers, kIndexerBlock));
    // No plan depends on the hash.
    header_.add_list(key("ple.layer_multipliers"), std::vector<int64_t>(kNgramSize, 1));
    header_.add_list(key("ple.head_vocab_sizes"), std::vector<int64_t>(kNgramHeads, 1));
    header_.add_list(key("ple.head_offsets"), std::vector<int64_t>(kNgramHeads, 0));
  }

  void add_trunk() {
    matrix("token_embd", {width_, model_.vocabulary});
    if (!model_.ties_head) matrix("output", {width_, model_.vocabulary});
    add_read("output_norm", "output_hc", false);
    if (is_flash_next()) matrix("per_layer_token_embd", {kNgramColumns, kNgramRows});
    for (int layer = 0; layer < model_.layers; ++layer) {
      add_layer(layer, is_recurrent(layer));
      if (is_flash_next() && layer == kNgramLayer) add_ngram_injection();
    }
  }

  void add_draft_head() {
    add_layer(model_.layers, false);
    matrix("nextn.eh_proj", {2 * width_, width_});
    floats("nextn.enorm", {width_});
    floats("nextn.hnorm", {is_flash_next() ? kStreams * width_ : width_});
    add_read("nextn.shared_head_norm", "nextn.hc_head", false);
  }

  void add_layer(int layer, bool recurrent) {
    prefix_ = fmt::format("blk.{}.", layer);
    add_read("attn_norm", "hc_attn", true);
    recurrent ? add_delta_net() : add_attention();
    add_read(is_hybrid() ? "post_attention_norm" : "ffn_norm", "hc_ffn", true);
    if (model_.experts == 0) return add_feed_forward("", 1);
    matrix("ffn_gate_inp", {width_, model_.experts});
    matrix("ffn_gate_inp_shexp", {width_});
    add_feed_forward("_exps", model_.experts);
    add_feed_forward("_shexp", 1);
  }

  void add_read(const std::string& norm, const std::string& hyper_connection, bool injects) {
    if (!is_flash_next()) return floats(norm, {width_});
    floats(hyper_connection + "_norm", {kStreams * width_});
    matrix(hyper_connection + "_down", {kStreams * width_, kHyperRank});
    matrix(hyper_connection + "_up", {kHyperRank, kStreams * width_});
    if (injects) matrix(hyper_connection + "_inject", {kStreams * width_, kStreams});
  }

  void add_delta_net() {
    const int values = model_.delta_heads * kDeltaHeadSize, channels = 2 * kDeltaKeyHeads * kDeltaHeadSize + values;
    matrix("attn_qkv", {width_, channels});
    matrix("attn_gate", {width_, values});
    matrix("ssm_alpha", {width_, model_.delta_heads});
    matrix("ssm_beta", {width_, model_.delta_heads});
    matrix("ssm_out", {values, width_});
    floats("ssm_conv1d", {kTaps, channels});
    floats("ssm_norm", {kDeltaHeadSize});
    for (const char* name : {"ssm_a", "ssm_dt.bias"}) {
      header_.add_tensor(prefix_ + name, TensorType::F32, {model_.delta_heads});
    }
  }

  void add_attention() {
    const int queries = model_.heads * model_.head_size, keys = model_.kv_heads * model_.head_size;
    matrix("attn_q", {width_, is_hybrid() ? 2 * queries : queries});
    matrix("attn_k", {width_, keys});
    matrix("attn_v", {width_, keys});
    matrix("attn_output", {queries, width_});
    if (model_.architecture == "llama") return;
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) floats(name, {model_.head_size});
    if (!is_flash_next()) return;
    matrix("indexer.q_proj", {width_, int64_t{kIndexerHeads} * kIndexerHeadSize});
    matrix("indexer.k_proj", {width_, kIndexerHeadSize});
    for (const char* name : {"indexer.q_norm", "indexer.k_norm"}) floats(name, {kIndexerHeadSize});
  }

  void add_feed_forward(const std::string& suffix, int count) {
    matrix("ffn_gate" + suffix, {width_, model_.inner, count});
    matrix("ffn_up" + suffix, {width_, model_.inner, count});
    matrix("ffn_down" + suffix, {model_.inner, width_, count});
  }

  void add_ngram_injection() {
    constexpr int kEntries = kNgramHeads * kNgramColumns;
    matrix("ple_key", {kEntries, kStreams * width_});
    matrix("ple_value", {kEntries, width_});
    floats("ple_conv1d", {kTaps, kStreams * width_});
    for (const char* name : {"ple_norm_key", "ple_norm_query", "ple_norm_conv"}) floats(name, {kStreams * width_});
  }

  void floats(const std::string& name, const std::vector<int64_t>& shape) {
    header_.add_tensor(prefix_ + name + ".weight", TensorType::F32, shape);
  }

  void matrix(const std::string& name, const std::vector<int64_t>& shape) {
    header_.add_tensor(prefix_ + name + ".weight", next_type(name), shape);
  }

  TensorType next_type(const std::string& name) {
    for (const TypeRule& rule : sketch_.types) {
      if (fnmatch(rule.pattern, name.c_str(), 0) != 0) continue;
      int place = seen_[name]++;
      for (const TypeRule::Share& share : rule.shares) {
        if ((place -= share.layers) < 0) return share.type;
      }
      return rule.shares.back().type;
    }
    fail("a sketch of {} gives no type for {}", model_.architecture, name);
  }

  const Sketch& sketch_;
  const Dimensions& model_;
  const int64_t width_;
  HeaderWriter header_;
  std::string prefix_;
  std::map<std::string, int> seen_;
};

}  // namespace

std::filesystem::path add_sketch(StandIn& stand_in, const std::string& name, const Sketch& sketch) {
  return Sketcher(sketch).header().write(stand_in, name);
}

}  // namespace terrace::cli
