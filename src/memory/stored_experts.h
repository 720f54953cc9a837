#pragma once

#include <array>
#include <map>
#include <vector>

#include "base/read_queue.h"
#include "ops/tiers.h"

namespace terrace {

/// Where the routed experts lie in their files, and how one lies in a slot: each of its three matrices in the whole
/// blocks that were read for it.
class StoredExperts {
 public:
  struct Layer {
    int first = 0, used = 0, pool = 0;  ///< `first` is the number of its first expert, counted through all layers
    bool draft = false;
    int64_t expert_bytes = 0;
    std::vector<ops::FeedForwardWeights> mapped;

    int count() const { return static_cast<int>(mapped.size()); }
  };

  /// Experts of one size.
  struct Pool {
    int64_t slot_bytes = 0;
    int experts = 0;
  };

  explicit StoredExperts(std::vector<const File*> files) : files_(std::move(files)) {}

  void add_layer(const ops::MixtureWeights& weights);

  const std::vector<Layer>& layers() const { return layers_; }
  const std::vector<Pool>& pools() const { return pools_; }
  int count() const { return layers_.empty() ? 0 : layers_.back().first + layers_.back().count(); }
  int number(ops::ExpertId id) const { return layers_[id.layer].first + id.expert; }
  ops::ExpertId id(int number) const;
  /// Whether every file has direct reads.
  bool is_direct() const;

  /// For gate, up and down.
  std::array<DiskRead, 3> reads(ops::ExpertId id, std::byte* slot, int64_t tag) const;

  /// Bytes a second, for experts from all over the files, many at once.
  double measure_disk(ReadQueue::Method method) const;

 private:
  const File& file_of(const MatrixView& matrix) const;

  std::vector<const File*> files_;
  std::map<const std::byte*, DirectFile> opened_;  ///< by the start of the mapping
  std::vector<Layer> layers_;
  std::vector<Pool> pools_;
};

}  // namespace terrace
