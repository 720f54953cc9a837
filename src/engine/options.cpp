#include "engine/options.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "engine/devices.h"
#include "engine/policy.h"

namespace terrace {
namespace {

constexpr int kGpuPrefill = 4096;
constexpr int kCpuPrefill = 512;
/// A row of logits is a megabyte in the largest vocabularies.
constexpr int kAllLogitsPrefill = 256;
/// Each step moves nearly all missing experts over the link, so fewer steps are faster.
constexpr int kStreamingPrefill = 16384, kAllLogitsStreamingPrefill = 1024;
/// What the defaults shrink to when memory is short.
constexpr int kLeastPrefill = 256, kLeastRoom = 1024;

void check_range(std::string_view name, int value, int least, int most) {
  if (value < least || value > most) fail("{} is {}, but must be from {} to {}", name, value, least, most);
}

int context_with_room(const EngineOptions& options, int model_context, int room) {
  if (options.context > 0) return options.context;
  const int64_t wanted = options.job_tokens + (options.open_ended || options.job_tokens == 0 ? room : 0);
  return static_cast<int>(std::min<int64_t>({wanted, model_context, kMaxContext}));
}

}  // namespace

std::vector<std::string> device_list(std::string_view devices) {
  std::vector<std::string> names;
  for (const auto name : std::views::split(devices, ',')) {
    names.emplace_back(name.begin(), name.end());
    if (names.back() == "cuda" || names.back() == "hip") names.back() += ":0";
  }
  if (names.empty()) names.emplace_back();
  return names;
}

void validate(const EngineOptions& options) {
  check_range("the number of threads", options.threads, 0, kMaxThreads);
  check_range("the context", options.context, 0, kMaxContext);
  check_range("the prompt chunk", options.prefill, 0, kMaxPrefill);
  check_range("the number of parallel requests", options.parallel, 1, kMaxParallel);
  check_range("the draft window", options.draft_window, kAutoWindow, ops::kMaxWindow);
  check_range("the resident part of the cache", options.kv_resident.value_or(0), 0, kMaxContext);
  if (options.pool_tokens < 0) fail("the pool has {} tokens, but must have at least 0", options.pool_tokens);
  if (!(options.reply_share >= 0 && options.reply_share < 1)) {
    fail("the replies' share of the time is {:g}, but must be at least 0 and below 1", options.reply_share);
  }
  if (const auto share = options.link_share; share && !(*share >= 0 && *share <= 1)) {
    fail("the share of misses that cross the link is {:g}, but must be from 0 to 1", *share);
  }
  const std::vector<std::string> devices = device_list(options.device);
  for (const std::string& device : devices) {
    check_device(device, options.policy);
    if (devices.size() > 1 && !is_gpu(device)) {
      fail("only GPUs can share a model's layers, and '{}' is not one", device);
    }
  }
  if (devices.size() > kMaxDevices) fail("{} GPUs are named, but the limit is {}", devices.size(), kMaxDevices);
  if (!options.layer_split.empty() && (options.device == "auto" || options.layer_split.size() != devices.size())) {
    fail("the layer split has {} shares, so the device must be a list of as many GPUs, not '{}'",
         options.layer_split.size(), options.device);
  }
  for (const int share : options.layer_split) check_range("a share of the layer split", share, 1, INT32_MAX);
}

int choose_context(const EngineOptions& options, int model_context) {
  return context_with_room(options, model_context, kDefaultContext);
}

model::DraftHeadChoice draft_head_of(const EngineOptions& options) {
  using Where = model::DraftHeadChoice::Where;
  model::DraftHeadChoice choice = parse_engine_policy(options.policy).draft_head;
  choice.where = options.draft_window == 1 ? Where::none : options.draft_head.empty() ? Where::search : Where::file;
  choice.file = options.draft_head;
  return choice;
}

Workload workload_of(const EngineOptions& options, int model_context, bool on_gpu) {
  Workload workload{.context = {context_with_room(options, model_context, kLeastRoom),
                                context_with_room(options, model_context, kDefaultContext)},
                    .chunk = {kLeastPrefill, options.all_logits ? kAllLogitsPrefill
                                             : on_gpu           ? kGpuPrefill
                                                                : kCpuPrefill},
                    .streaming_chunk = options.all_logits ? kAllLogitsStreamingPrefill : kStreamingPrefill,
                    .parallel = options.parallel,
                    .all_logits = options.all_logits,
                    .pool_tokens = options.pool_tokens,
                    .prefix_cache = options.prefix_cache,
                    .kv = options.kv,
                    .resident_tokens = options.kv_resident,
                    .layer_shares = {options.layer_split.begin(), options.layer_split.end()}};
  if (options.prefill > 0) {
    workload.chunk = {options.prefill, options.prefill};
    workload.streaming_chunk = options.prefill;
  }
  return workload;
}

}  // namespace terrace
