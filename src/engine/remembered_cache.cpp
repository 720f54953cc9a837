#include "engine/remembered_cache.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace terrace {
namespace {

constexpr std::chrono::seconds kSaveInterval{30};

/// Enough to tell any two trained matrices apart.
std::span<const std::byte> sample_of(const MatrixView& matrix) {
  return {matrix.data, static_cast<size_t>(std::min<int64_t>(matrix.bytes(), 1024))};
}

}  // namespace

RememberedCache::RememberedCache(const model::Weights& weights, const EngineOptions& options)
    : weights_(weights), warn_(options.warn) {
  int experts = 0;
  std::vector<std::span<const std::byte>> identity;
  for (const ops::MixtureWeights* mixture : model::mixtures(weights)) {
    experts += static_cast<int>(mixture->experts.size());
    identity.push_back(sample_of(mixture->router));
    identity.push_back(sample_of(mixture->experts.back().down));
  }
  if (!options.history_folder.empty()) {
    try {
      history_ = file_.emplace(options.history_folder, identity, experts).load();
    } catch (const Error& error) {
      warn_(fmt::format("{}; the expert cache starts without it", error.what()));
    }
  }
  history_.resize(experts);
}

std::shared_ptr<ExpertCache> RememberedCache::policy_for(LayerSpan layers) {
  int first = 0, experts = 0, experts_per_token = 0;
  for (const auto* mixture : model::mixtures(weights_, 0, layers.first)) {
    first += static_cast<int>(mixture->experts.size());
  }
  for (const auto* mixture : model::mixtures(weights_, layers.first, layers.end)) {
    experts += static_cast<int>(mixture->experts.size());
    experts_per_token += mixture->used;
  }
  const std::span own = std::span(history_).subspan(first, experts);
  return policies_[first] = std::make_shared<ExpertCache>(experts_per_token, std::vector(own.begin(), own.end()));
}

void RememberedCache::note_step(bool idle) {
  unsaved_ = true;
  if (idle && std::chrono::steady_clock::now() >= next_save_) save();
}

void RememberedCache::save() {
  if (!file_ || !std::exchange(unsaved_, false)) return;
  next_save_ = std::chrono::steady_clock::now() + kSaveInterval;
  for (const auto& [first, policy] : policies_) std::ranges::copy(policy->history(), history_.begin() + first);
  try {
    file_->save(history_);
  } catch (const Error& error) {
    file_.reset();
    warn_(fmt::format("{}; what the expert cache learns will not be kept", error.what()));
  }
}

}  // namespace terrace
