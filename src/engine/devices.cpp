#include "engine/devices.h"

#include "backend/cpu/open.h"
#include "backend/gpu/open.h"
#include "backend/reference/open.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "engine/policy.h"
#include "memory/expert_store.h"

namespace terrace {
namespace {

int threads_of(const EngineOptions& options) {
  return options.threads > 0 ? options.threads : ThreadPool::default_threads();
}

/// Null unless the plan has one. It starts with what `cache`, if there is one, remembers as used most.
std::shared_ptr<ops::ExpertStore> store_for(const model::Checkpoint& checkpoint, const RamPlan& plan,
                                            const EngineOptions& options, const std::shared_ptr<ExpertCache>& cache) {
  if (plan.store_bytes == 0) return nullptr;
  const EnginePolicy policy = parse_engine_policy(options.policy);
  return open_expert_store({.bytes = plan.store_bytes,
                            .files = checkpoint.files(),
                            .method = policy.uses_ring ? ReadQueue::Method::best : ReadQueue::Method::threads,
                            .guesses = policy.prefetch,
                            .history = [cache] { return cache ? cache->history() : std::vector<float>(); },
                            .progress = options.loading});
}

}  // namespace

bool is_gpu(std::string_view name) {
  const std::string_view kind = name.substr(0, name.find(':'));
  return kind == "cuda" || kind == "hip" || name.starts_with("sim:");
}

void check_device(std::string_view name, std::string_view policy) {
  if (name.starts_with("cpu:")) {
    check_instruction_set(name.substr(4));
  } else if (name != "auto" && name != "cpu" && name != "reference" && !is_gpu(name)) {
    fail("unknown device '{}': expected auto, cuda[:N], hip[:N], cpu[:SET], reference or sim:CHIP", name);
  }
  parse_engine_policy(policy);
}

std::string resolve_device(std::string_view name) {
  if (name != "auto") return std::string(name);
  const std::string gpu = gpu::first_device();
  return gpu.empty() ? "cpu" : gpu;
}

double measure_host_bandwidth(const EngineOptions& options) {
  return cpu::open({}, threads_of(options))->measure_bandwidth();
}

std::shared_ptr<ops::HostExperts> open_host_experts(const EngineOptions& options) {
  return cpu::open_host_experts(threads_of(options), parse_engine_policy(options.policy).host);
}

std::unique_ptr<ops::Device> open_device(const model::Checkpoint& checkpoint, std::string_view name,
                                         const MemoryPlan& plan, const EngineOptions& options,
                                         std::shared_ptr<ExpertCache> cache, std::shared_ptr<ops::HostExperts> host) {
  const int threads = threads_of(options);
  if (name == "reference") return reference::open(plan.capacity, threads);
  std::shared_ptr<ops::ExpertStore> store = store_for(checkpoint, plan.ram, options, cache);
  if (name == "cpu") return cpu::open(plan.capacity, threads, {}, std::move(store));
  if (name.starts_with("cpu:")) return cpu::open(plan.capacity, threads, name.substr(4), std::move(store));
  const EnginePolicy choices = parse_engine_policy(options.policy);
  gpu::Policy policy = gpu::parse_policy(choices.gpu);
  policy.tuning = options.tuning_for(name);
  if (!plan.ram.may_copy_experts && policy.pinning != gpu::Pinning::none) policy.pinning = gpu::Pinning::file;
  ops::Tiers tiers;
  if (plan.vram.cached) {
    tiers = {.cache_bytes = plan.vram.expert_bytes,
             .link_share = options.link_share,
             .may_pin = plan.ram.holds_weights || store != nullptr,
             .policy = std::move(cache),
             .host = host ? std::move(host) : open_host_experts(options)};
  }
  return gpu::open(name, plan.capacity, policy, tiers, std::move(store));
}

}  // namespace terrace
