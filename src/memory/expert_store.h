#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/read_queue.h"
#include "ops/store.h"

namespace terrace {

struct StoreOptions {
  /// It takes a little more if that is less than four experts of each size.
  int64_t bytes = 0;
  /// Every expert lies in the mapping of one of these. They outlive the store.
  std::vector<const File*> files;
  ReadQueue::Method method = ReadQueue::Method::best;
  /// Whether decode steps guess at each next layer's experts. Without a value they do while that makes them faster.
  std::optional<bool> guesses = {};
  /// Asked when the store is filled: how much each expert is likely to be used, by layer and then expert. May be empty.
  std::function<std::vector<float>()> history = [] { return std::vector<float>(); };
  /// Gets the share of the store that has been filled.
  std::function<void(double share)> progress = [](double /*share*/) {};
};

std::unique_ptr<ops::ExpertStore> open_expert_store(StoreOptions options);

}  // namespace terrace
