#include "engine/options.h"

#include <algorithm>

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
  check_device(options.device, options.policy);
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
                    .resident_tokens = options.kv_resident};
  if (options.prefill > 0) {
    workload.chunk = {options.prefill, options.prefill};
    workload.streaming_chunk = options.prefill;
  }
  return workload;
}

}  // namespace terrace
