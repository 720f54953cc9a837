#include "memory/ram_plan.h"

#include <algorithm>

namespace terrace {
namespace {

/// Code, stacks, a large tokenizer and the files' headers.
constexpr int64_t kProgramBytes = int64_t{160} << 20;
/// A GPU's driver, and the buffers through which weights are sent to it.
constexpr int64_t kDriverRamBytes = int64_t{640} << 20;
/// Pinned weights leave this much to the rest of the system.
constexpr int64_t kLeftRamBytes = int64_t{1} << 30;
/// A store takes all that it may, so it leaves one part in this many if that is more.
constexpr int kLeftByStoreShare = 16;

/// With every weight read where its file is mapped.
RamPlan plan_in_place(const RamInputs& in) {
  const WeightSizes& weights = in.weights;
  const bool on_card = in.cards > 0;
  const int64_t all_weights = weights.dense_bytes + weights.expert_bytes + weights.table_bytes;
  const int64_t copied = on_card ? 0 : weights.dense_bytes;
  RamPlan ram{.working_bytes = kProgramBytes + in.cards * kDriverRamBytes + in.buffer_bytes,
              .weight_bytes = on_card ? weights.table_bytes + in.tiered_bytes : all_weights,
              .prefix_bytes = in.prefix_bytes};
  const int64_t unmapped = ram.working_bytes + in.prefix_bytes;
  // Weights that are read in place take no more RAM if their files live there. Nothing else can use that part.
  const int64_t held = unmapped <= in.machine_bytes ? std::min(in.held_model_bytes, ram.weight_bytes - copied) : 0;
  const int64_t room = std::min(in.machine_bytes, INT64_MAX - held) + held;
  ram.limit_bytes = std::min(room, in.budget.value_or(room));
  ram.least_bytes = unmapped + copied;
  const int64_t left = in.tiered_bytes > 0 ? kLeftRamBytes : 0;
  ram.holds_weights = ram.total() <= std::min(ram.limit_bytes, room - left);
  // A copy takes the place of cached pages, but not of held ones.
  ram.may_copy_experts = held == 0 || ram.total() <= in.machine_bytes - left;
  if (!in.budget) return ram;
  // Loading touches the pages of every weight, and a device in RAM copies the dense ones.
  const int64_t untrimmed = unmapped + all_weights + copied;
  ram.releases_pages = untrimmed > *in.budget;
  ram.may_copy_experts &= (ram.releases_pages ? ram.total() : untrimmed) + weights.expert_bytes <= *in.budget;
  // The system keeps mapped weights within what the machine has by evicting them, but it knows nothing of a budget.
  if (ram.releases_pages && in.budget == ram.limit_bytes) ram.least_bytes = ram.total() + weights.largest_layer_bytes;
  return ram;
}

}  // namespace

RamPlan plan_ram(const RamInputs& in) {
  const RamPlan in_place = plan_in_place(in);
  const int64_t experts = in.cards > 0 ? in.tiered_bytes : in.weights.expert_bytes;
  const bool works = in_place.least_bytes <= in_place.limit_bytes;
  // Nothing is gained by a copy of files that live in RAM.
  if (works && (in_place.holds_weights || in.held_model_bytes > 0)) return in_place;
  if (experts == 0 || !in.weights.storable) return in_place;

  RamPlan ram{.limit_bytes = std::min(in.machine_bytes, in.budget.value_or(INT64_MAX)),
              .working_bytes = in_place.working_bytes,
              .weight_bytes = in_place.weight_bytes - experts,
              .prefix_bytes = in.prefix_bytes,
              .holds_weights = false,
              .releases_pages = true,
              .may_copy_experts = false};
  // Loading touches a layer at a time, before the store takes that room.
  ram.least_bytes = ram.total() + in.weights.largest_layer_bytes;
  // The system's own paging needs less than that.
  if (ram.least_bytes > ram.limit_bytes && (works || in_place.least_bytes < ram.least_bytes)) return in_place;

  const int64_t left = std::max(kLeftRamBytes, in.machine_bytes / kLeftByStoreShare);
  const int64_t spare = std::min(ram.limit_bytes, in.machine_bytes - left) - ram.total();
  ram.store_bytes = std::max(std::min(spare, experts), in.weights.largest_layer_bytes);
  return ram;
}

}  // namespace terrace
