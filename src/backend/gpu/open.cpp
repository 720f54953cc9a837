#include "backend/gpu/open.h"

#include <charconv>

#include "backend/gpu/device.h"
#include "backend/gpu/sizing.h"
#include "base/error.h"
#include "base/settings.h"

namespace terrace::gpu {
namespace {

constexpr bool kHasCuda = TERRACE_CUDA, kHasHip = TERRACE_HIP, kHasSim = TERRACE_SIM;

int parse_index(std::string_view text) {
  int index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  if (!text.empty() && (error != std::errc() || end != text.end() || index < 0))
    fail("'{}' is not a GPU's number", text);
  return index;
}

struct NamedRuntime {
  std::string name;
  std::unique_ptr<Runtime> runtime;
};

NamedRuntime open_runtime(std::string_view name, const Policy& policy) {
  std::string_view detail = name;
  const std::string_view kind = take_until(detail, ':');
  if (kind == "cuda") {
    [[maybe_unused]] const int index = parse_index(detail);
    if constexpr (kHasCuda) return {fmt::format("cuda:{}", index), open_cuda(index, policy.overlap, policy.tuned)};
    fail("this build has no CUDA back end; install the CUDA toolkit and build again");
  }
  if (kind == "hip") {
    [[maybe_unused]] const int index = parse_index(detail);
    if constexpr (kHasHip) {
      return {fmt::format("hip:{}", index), open_hip(index, policy.matrix, policy.graph.value_or(false))};
    }
    fail("this build has no HIP back end; install ROCm and build again");
  }
  if (kind == "sim") {
    if constexpr (kHasSim) return {std::string(name), open_sim(detail, policy.matrix, policy.tuned)};
    fail("this build has no GPU simulator; build with -DTERRACE_SIM=ON");
  }
  fail("unknown device '{}'; there are auto, cuda[:N], hip[:N], cpu, reference and sim:CHIP", name);
}

}  // namespace

std::string first_device() {
  if constexpr (kHasCuda) {
    if (cuda_is_usable(0)) return "cuda:0";
  }
  if constexpr (kHasHip) {
    if (const int index = best_hip_device(); index >= 0) return fmt::format("hip:{}", index);
  }
  return {};
}

std::vector<std::string> separate_cards() {
  std::vector<std::string> names;
  if constexpr (kHasCuda) {
    for (const int index : separate_cuda_cards()) names.push_back(fmt::format("cuda:{}", index));
  }
  if (!names.empty()) return names;
  if constexpr (kHasHip) {
    for (const int index : separate_hip_cards()) names.push_back(fmt::format("hip:{}", index));
  }
  return names;
}

std::unique_ptr<ops::Device> open(std::string_view name, const ops::Capacity& capacity, const Policy& policy,
                                  const ops::Tiers& tiers, std::shared_ptr<ops::ExpertStore> store) {
  auto [full_name, runtime] = open_runtime(name, policy);
  return make_device(std::move(full_name), std::move(runtime), capacity, policy, tiers, std::move(store));
}

std::unique_ptr<ops::Device> open_counting(const ops::Capacity& capacity) {
  return make_device("counting", open_counting_runtime(), capacity, {}, {.cache_bytes = 0});
}

std::unique_ptr<Runtime> runtime_of(std::string_view name) { return open_runtime(name, {}).runtime; }

Chip chip_of(std::string_view name) { return runtime_of(name)->chip(); }

CardMemory memory_of(std::string_view name) { return runtime_of(name)->memory(); }

}  // namespace terrace::gpu
