#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/remembered_cache.h"
#include "memory/prefix_cache.h"
#include "model/model.h"

namespace terrace {

/// The devices that a plan spreads a model over, often just one. Their figures add up, and a saved state or page is
/// theirs joined.
class DeviceGroup final : public ops::Observable, public StateMover {
 public:
  /// `names` are resolved. `checkpoint` outlives the group.
  DeviceGroup(const model::Checkpoint& checkpoint, std::span<const std::string> names, const MemoryPlan& plan,
              const EngineOptions& options);

  model::Placement placement(int least_piece_rows) const;
  /// See `RememberedCache::note_step`.
  void note_step(bool idle);

  std::string description() const override;
  int64_t memory_bytes() const override;
  /// Of the devices that have a cache.
  std::optional<ops::TierStatistics> tier_statistics() const override;
  std::vector<ops::LayerCensus> expert_census() override;
  std::vector<ops::ExpertStore*> expert_stores() override;
  ops::KvTraffic kv_traffic() override;
  /// A step reads from one device after another, so this is a mean and not a sum.
  double measure_bandwidth() override;
  std::vector<ops::StageTime> profile(const std::function<void()>& work) override;

  int64_t state_bytes() const override;
  int64_t page_bytes() const override;
  void save_state(int slot, std::span<std::byte> saved) override;
  void load_state(int slot, std::span<const std::byte> saved) override;
  void save_page(int page, std::span<std::byte> saved) override;
  void load_page(int page, std::span<const std::byte> saved) override;

 private:
  using Size = int64_t (ops::Device::*)() const;
  int64_t sum_of(Size size) const;
  template <class Byte>
  void move(void (ops::Device::*how)(int, std::span<Byte>), Size size, int index, std::span<Byte> saved);

  std::optional<RememberedCache> experts_;
  std::vector<std::unique_ptr<ops::Device>> devices_;
  model::Placement placement_;
};

}  // namespace terrace
