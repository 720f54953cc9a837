#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "cli/arguments.h"
#include "engine/engine.h"

namespace terrace::cli {

struct ReplySummary {
  std::optional<Finish> finish;  ///< empty if the caller or Ctrl-C stopped the reply
  bool interrupted = false;
  int read_tokens = 0, cached_tokens = 0;  ///< of the prompt
  int reply_tokens = 0;
  int decoded_tokens = 0, decode_steps = 0;
  double prompt_seconds = 0, decode_seconds = 0;
};

/// A request with the user's sampling options laid over `defaults`.
Request make_request(std::vector<int32_t> prompt, const ReplyArguments& arguments, const Sampling& defaults,
                     std::span<const int32_t> stop_tokens);

/// Runs a request on an idle engine until it ends, `on_token` returns false or the user presses Ctrl-C.
ReplySummary run_reply(Engine& engine, Request request, const std::function<bool(int32_t)>& on_token);

/// Whether a report says how full the context is, once that is over half.
enum class ContextUse { hidden, shown };

/// Writes the speeds to standard error, and a warning if the context cut the reply short.
void report(const ReplySummary& summary, int context, ContextUse use = ContextUse::hidden);

}  // namespace terrace::cli
