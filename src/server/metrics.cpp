#include "server/metrics.h"

#include <fmt/core.h>

namespace terrace::server {

void Metrics::count_request(std::string_view route, int status) {
  const std::lock_guard lock(mutex_);
  ++requests_[{route, status}];
}

void Metrics::count_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < kBuckets.size(); ++i) first_tokens_within_[i] += seconds <= kBuckets[i] ? 1 : 0;
  ++first_tokens_;
  first_token_seconds_ += seconds;
}

std::string Metrics::text(const EngineStatistics& engine, const Encoders& encoders, int requests_in_hand) const {
  std::string text;
  const auto describe = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP terrace_{0} {1}\n# TYPE terrace_{0} {2}\n", name, help, type);
  };
  const auto sample = [&](std::string_view name, auto value) { text += fmt::format("terrace_{} {}\n", name, value); };
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    describe(name, name.ends_with("_total") ? "counter" : "gauge", help);
    sample(name, value);
  };
  add("requests_in_hand", requests_in_hand, "Requests that hold a place in the queue.");
  add("requests_running", engine.running, "Requests that the engine is working on.");
  add("requests_waiting", engine.waiting, "Requests that wait for a slot or for pages.");
  add("kv_pages", engine.pages, "Pages of keys and values on the device.");
  add("kv_pages_busy", engine.busy_pages, "Pages that running requests hold.");
  add("prefix_cache_bytes", engine.cache_ram_bytes, "RAM that the prefix cache holds.");
  add("prompt_tokens_total", engine.prompt_tokens, "Prompt tokens read.");
  add("cached_tokens_total", engine.cached_tokens, "Prompt tokens taken from the cache.");
  add("reply_tokens_total", engine.reply_tokens, "Tokens generated.");
  add("drafted_tokens_total", engine.drafted_tokens, "Tokens drafted.");
  add("accepted_tokens_total", engine.accepted_tokens, "Drafted tokens that stood.");
  add("decode_steps_total", engine.decode_steps, "Decode steps.");
  add("pauses_total", engine.pauses, "Replies paused for want of pages.");
  add("prompt_seconds_total", engine.prompt_seconds, "Time in prompt steps.");
  add("decode_seconds_total", engine.decode_seconds, "Time in decode steps.");

  const auto add_by_purpose = [&]<class T>(std::string_view name, T EncoderStatistics::*count, std::string_view help) {
    std::map<model::Purpose, T> totals;
    for (const auto& [purpose, statistics] : encoders) totals[purpose] += statistics.*count;
    if (!totals.empty()) describe(name, "counter", help);
    for (const auto& [purpose, total] : totals)
      sample(fmt::format(R"({}{{purpose="{}"}})", name, name_of(purpose)), total);
  };
  add_by_purpose("encoder_inputs_total", &EncoderStatistics::inputs, "Inputs embedded or scored.");
  add_by_purpose("encoder_tokens_total", &EncoderStatistics::tokens, "Tokens that encoders read.");
  add_by_purpose("encoder_shared_tokens_total", &EncoderStatistics::shared_tokens, "Tokens taken from another input.");
  add_by_purpose("encoder_steps_total", &EncoderStatistics::steps, "Steps of encoders.");
  add_by_purpose("encoder_seconds_total", &EncoderStatistics::seconds, "Time in steps of encoders.");

  const std::lock_guard lock(mutex_);
  describe("requests_total", "counter", "Requests that have ended; 499 is a disconnect.");
  for (const auto& [key, count] : requests_) {
    sample(fmt::format(R"(requests_total{{route="{}",status="{}"}})", key.first, key.second), count);
  }
  describe("first_token_seconds", "histogram", "Time from a request's arrival to its first token.");
  for (size_t i = 0; i < kBuckets.size(); ++i) {
    sample(fmt::format(R"(first_token_seconds_bucket{{le="{}"}})", kBuckets[i]), first_tokens_within_[i]);
  }
  sample(R"(first_token_seconds_bucket{le="+Inf"})", first_tokens_);
  sample("first_token_seconds_sum", first_token_seconds_);
  sample("first_token_seconds_count", first_tokens_);
  return text;
}

}  // namespace terrace::server
