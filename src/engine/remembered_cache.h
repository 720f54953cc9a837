#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>

#include "engine/options.h"
#include "memory/expert_cache.h"
#include "memory/history_file.h"
#include "model/weights.h"

namespace terrace {

/// A model's expert caches, which start from what earlier runs learned and save what this one adds. Trouble with the
/// file is only a warning.
class RememberedCache {
 public:
  RememberedCache(const model::Weights& weights, const EngineOptions& options);
  RememberedCache(const RememberedCache&) = delete;
  RememberedCache& operator=(const RememberedCache&) = delete;
  ~RememberedCache() { save(); }

  /// A new policy for the device that has these layers.
  std::shared_ptr<ExpertCache> policy_for(LayerSpan layers);

  /// Called after each step. Saves now and then when `idle`, so that a process that is killed loses little.
  void note_step(bool idle);

 private:
  void save();

  const model::Weights& weights_;
  std::function<void(std::string_view)> warn_;
  std::optional<HistoryFile> file_;
  std::vector<float> history_;
  std::map<int, std::shared_ptr<ExpertCache>> policies_;  ///< by their first expert's place in the history
  bool unsaved_ = false;
  std::chrono::steady_clock::time_point next_save_;
};

}  // namespace terrace
