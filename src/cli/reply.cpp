#include "cli/reply.h"

#include "base/error.h"
#include "cli/progress.h"
#include "cli/signal_watch.h"
#include "cli/terminal.h"

namespace terrace::cli {
namespace {

constexpr int kShownContextPercent = 50;

}  // namespace

Request make_request(std::vector<int32_t> prompt, const ReplyArguments& arguments, const Sampling& defaults,
                     std::span<const int32_t> stop_tokens) {
  if (arguments.ignore_stop_tokens) stop_tokens = {};
  return {.prompt = std::move(prompt),
          .max_tokens = arguments.max_tokens < 0 ? kNoTokenLimit : arguments.max_tokens,
          .sampling = arguments.sampling(defaults),
          .stop_tokens = {stop_tokens.begin(), stop_tokens.end()}};
}

ReplySummary run_reply(Engine& engine, Request request, const std::function<bool(int32_t)>& on_token) {
  const int64_t prompt_length = std::ssize(request.prompt);
  const int64_t cached_before = engine.statistics().cached_tokens;
  const RequestId id = engine.submit(std::move(request));
  const Interrupt interrupt(Interrupt::Times::once);
  std::optional<ProgressBar> reading(std::in_place, "reading the prompt");
  ReplySummary summary;
  for (bool wanted = true; wanted && !engine.idle() && !interrupt.came();) {
    const Stopwatch stopwatch;
    const StepResult& step = engine.step();
    if (step.path == ops::Path::prompt) {
      summary.read_tokens += step.rows;
      summary.prompt_seconds += stopwatch.seconds();
    } else {
      ++summary.decode_steps;
      summary.decoded_tokens += static_cast<int>(step.events.size());
      summary.decode_seconds += stopwatch.seconds();
    }
    if (!step.events.empty()) reading.reset();
    if (reading) {
      summary.cached_tokens = static_cast<int>(engine.statistics().cached_tokens - cached_before);
      reading->set(summary.read_tokens / static_cast<double>(prompt_length - summary.cached_tokens));
    }
    for (const Event& event : step.events) {
      if (!event.token) fail("{}", event.error);
      ++summary.reply_tokens;
      summary.cached_tokens = event.cached_tokens;
      wanted = on_token(*event.token);
      if (!wanted) break;
      summary.finish = event.finish;
    }
  }
  engine.cancel(id);
  summary.interrupted = interrupt.came();
  return summary;
}

void report(const ReplySummary& summary, int context, ContextUse use) {
  const int prompt_tokens = summary.read_tokens + summary.cached_tokens;
  std::string line = fmt::format("[prompt: {} tokens", prompt_tokens);
  if (summary.cached_tokens > 0) line += fmt::format(", {} cached", summary.cached_tokens);
  if (summary.read_tokens > 0) line += fmt::format(", {:.1f} tok/s", summary.read_tokens / summary.prompt_seconds);
  line += fmt::format(" | reply: {} tokens", summary.reply_tokens);
  if (summary.decode_steps > 0) line += fmt::format(", {:.1f} tok/s", summary.decoded_tokens / summary.decode_seconds);
  if (summary.decoded_tokens > summary.decode_steps) {
    line += fmt::format(", {:.2f} a step", static_cast<double>(summary.decoded_tokens) / summary.decode_steps);
  }
  if (summary.interrupted) line += ", stopped";
  if (const int64_t percent = 100 * int64_t{prompt_tokens + summary.reply_tokens} / context;
      use == ContextUse::shown && percent >= kShownContextPercent) {
    line += fmt::format(" | context: {}%", std::min<int64_t>(percent, 100));
  }
  print_aside(line + "]\n");
  if (summary.finish == Finish::context_full) {
    warn(fmt::format("the reply was cut short: the context of {} tokens is full, and -c sets its size", context));
  }
}

}  // namespace terrace::cli
