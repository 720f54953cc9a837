#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace terrace {

struct HubOptions {
  std::string endpoint = "https://huggingface.co";
  std::string token;            ///< sent to `endpoint` alone
  std::filesystem::path cache;  ///< the folder that holds `models--OWNER--REPO`
  bool offline = false;
  int stall_seconds = 30;  ///< how long a connection may stay silent, or the hub out of reach

  /// The options that huggingface_hub would take from the HF_* variables and its token file.
  static HubOptions from_environment();
};

struct DownloadProgress {
  enum class Stage {
    header,    ///< the start of the file is read for a preview; nothing below counts it
    checking,  ///< what an earlier run left is hashed
    arriving,
  };

  std::string_view file;  ///< has no control characters
  int64_t done = 0;       ///< bytes of this file; equal to `total` in its last report, and only then
  int64_t total = 0;
  int64_t all_done = 0, all_total = 0;  ///< the same for all files that the cache lacked
  Stage stage = Stage::arriving;
};

/// Called often while a file downloads, and not at all for a cached one. It may throw to stop the download.
using DownloadObserver = std::function<void(const DownloadProgress&)>;

inline bool is_hub_name(std::string_view name) { return name.starts_with("hf:"); }

/// The model `hf:OWNER/REPO[:QUANT]`. Its path is a GGUF's first shard, or a folder of safetensors.
class HubModel {
 public:
  /// Lists the repository, unless the whole model is cached.
  HubModel(std::string_view name, const HubOptions& options, DownloadObserver observer = {});
  ~HubModel();

  /// Makes no request.
  static bool is_cached(std::string_view name, const HubOptions& options);
  bool is_cached() const;

  /// A path that is good for headers, keys and the tokenizer while this lives: that of the cached model, or else of a
  /// `StandIn`, for which only those parts are fetched. `look` gets it first, and its errors then name the hub's files.
  std::filesystem::path preview(const std::function<void(const std::filesystem::path&)>& look);

  /// Adds the smallest draft head of the model's repository or, if that has none, of `other` (OWNER/REPO, or empty).
  /// It goes beside the model, in the cache and in a preview. `check` gets a preview of it, and throws to refuse it.
  void add_draft_head(std::string_view other, const std::function<void(const std::filesystem::path&)>& check);

  /// Fetches what the cache lacks, after a check that there is room for all of it.
  std::filesystem::path download();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

inline std::filesystem::path fetch_model(std::string_view name, const HubOptions& options,
                                         const DownloadObserver& observer = {}) {
  return HubModel(name, options, observer).download();
}

}  // namespace terrace
