#include "model/purpose.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/ascii.h"
#include "base/error.h"
#include "format/gguf.h"
#include "format/json.h"
#include "model/architecture.h"
#include "model/source.h"

namespace terrace::model {
namespace {

/// The values of a GGUF's `pooling_type`.
enum Pooling { kNoPooling, kMeanPooling, kFirstTokenPooling, kLastTokenPooling, kRankPooling };

int pooling_of(const Gguf& gguf) {
  const GgufMetadata& keys = gguf.metadata();
  if (gguf.tensors().find("cls.output.weight") != nullptr) return kRankPooling;
  return keys.find<int>(keys.get<std::string>("general.architecture") + ".pooling_type").value_or(kNoPooling);
}

/// As sentence-transformers saves it, in either of its two spellings.
int pooling_of(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "1_Pooling/config.json";
  if (!std::filesystem::exists(file)) return kNoPooling;
  const nlohmann::json settings = read_json_object(file);
  const auto holds = [&](const char* key, const nlohmann::json& value) {
    return settings.contains(key) && settings[key] == value;
  };
  return holds("pooling_mode_lasttoken", true) || holds("pooling_mode", "lasttoken") ? kLastTokenPooling : kMeanPooling;
}

Purpose purpose_with(int pooling) { return pooling == kRankPooling ? Purpose::reranking : Purpose::embedding; }

}  // namespace

std::string_view name_of(Purpose purpose) {
  if (purpose == Purpose::chat) return "chat";
  return purpose == Purpose::embedding ? "embedding" : "reranking";
}

Purpose stated_purpose(const std::filesystem::path& path) {
  std::error_code reported_on_opening;
  const bool is_folder = std::filesystem::is_directory(path, reported_on_opening);
  const int pooling = is_folder ? pooling_of(path) : pooling_of(Gguf(path));
  return pooling == kNoPooling ? Purpose::chat : purpose_with(pooling);
}

Purpose purpose_of(const std::filesystem::path& path, std::string_view name) {
  if (const Purpose stated = stated_purpose(path); stated != Purpose::chat) return stated;
  const std::string lower = lower_case(name);
  const auto has = [&](std::string_view word) { return lower.find(word) != std::string::npos; };
  // Only the published names count, since a chat model may have these words in its own.
  if (has("qwen3-reranker")) return Purpose::reranking;
  return has("qwen3-embedding") ? Purpose::embedding : Purpose::chat;
}

void require_encoder(const Source& source, const std::filesystem::path& path, Purpose purpose) {
  const std::string_view architecture = source.architecture().name;
  if (architecture != "qwen3" && architecture != "llama") {
    fail("{} needs a qwen3 or llama model, but {} is {}", name_of(purpose), path.string(), architecture);
  }
  const Gguf* gguf = source.gguf();
  const int pooling = gguf != nullptr ? pooling_of(*gguf) : pooling_of(path);
  if (pooling == kNoPooling) return;
  if (pooling != kLastTokenPooling && pooling != kRankPooling) {
    fail("{} pools its tokens, but only the last token's vector is supported", path.string());
  }
  if (purpose_with(pooling) != purpose) {
    fail("{} is made for {}, not for {}", path.string(), name_of(purpose_with(pooling)), name_of(purpose));
  }
  if (gguf == nullptr) return;
  const std::string key = source.key_name("classifier.output_labels");
  const std::vector<std::string> expected{"yes", "no"};
  if (gguf->metadata().find<std::vector<std::string>>(key).value_or(expected) != expected) {
    fail("{} is {}, but must be yes and no", key, gguf->metadata().describe(key));
  }
}

}  // namespace terrace::model
