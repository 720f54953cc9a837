#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/options.h"
#include "format/hub.h"
#include "model/purpose.h"

namespace terrace::cli {

/// The files that `-m` stands for: a path, an `hf:` name or a short name. Progress goes to standard error.
class ModelFiles {
 public:
  explicit ModelFiles(const std::string& name);

  bool is_of_hub() const { return hub_ != nullptr; }
  /// Whether `download` has the model itself to fetch.
  bool is_remote() const { return hub_ && !hub_->is_cached(); }

  /// For a model of a hub. Fails unless Terrace can run it, which its headers show. If `options` would search for a
  /// draft head and find none, adds the published one.
  model::Purpose prepare(const EngineOptions& options);
  /// Warns if a chat with `options` would not fit this machine.
  void warn_unless_fits(const EngineOptions& options);

  /// A path that is good for headers, keys and the tokenizer while this lives, and costs no download. `look` gets it
  /// first.
  std::filesystem::path preview(const std::function<void(const std::filesystem::path&)>& look = [](const auto&) {});
  std::filesystem::path download();

 private:
  class Meter;

  std::string name_;
  std::shared_ptr<Meter> meter_;
  std::unique_ptr<HubModel> hub_;
};

/// The path that `-m` stands for, after a download if it needs one.
std::filesystem::path locate_model(const std::string& name);

/// The same for a model that will generate. Before a download it is checked, and gets its draft head.
std::filesystem::path locate_model(const std::string& name, const EngineOptions& options);

}  // namespace terrace::cli
