#include "library/awaited_reply.h"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "library/jobs.h"
#include "server/reply_builder.h"

namespace terrace::library {
namespace {

/// Carries a request's events from the engine's thread to the caller's, so a slow caller holds up no other.
class Inbox final : public server::Listener {
 public:
  void on_event(const Event& event) override {
    const std::lock_guard lock(mutex_);
    events_.push_back(event);
    arrived_.notify_one();
  }

  /// None once a stop is requested.
  std::optional<Event> next(const std::stop_token& cancel) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, cancel, [&] { return !events_.empty(); });
    if (cancel.stop_requested()) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Event> events_;
};

/// A request that leaves the engine with its caller, however that leaves.
class Submission {
 public:
  Submission(server::Runner& runner, Request request) : runner_(runner) { runner_.submit(std::move(request), inbox_); }
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission() { runner_.cancel(inbox_); }

  std::optional<Event> next(const std::stop_token& cancel) { return inbox_->next(cancel); }

 private:
  server::Runner& runner_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

/// In place of a dialect, which would write a stream's bytes.
class CallbackWriter final : public server::Writer {
 public:
  explicit CallbackWriter(const ReplyOptions& options) : options_(options) {}

  std::string extend_part(const server::Reply& reply, const std::string& added) override {
    const server::Part::Kind kind = reply.parts.back().kind;
    if (kind == server::Part::reasoning && options_.on_reasoning) options_.on_reasoning(added);
    if (kind == server::Part::text && options_.on_text) options_.on_text(added);
    return "";
  }
  std::string whole(const server::Reply& /*reply*/) override { return ""; }
  std::string end(const server::Reply& /*reply*/) override { return ""; }
  std::string fail(const server::Reply& /*reply*/, const server::ApiError& /*error*/) override { return ""; }

 private:
  const ReplyOptions& options_;
};

}  // namespace

Reply await_reply(server::Runner& runner, const Tokenizer& tokenizer, server::PreparedJob job,
                  const ReplyOptions& options) {
  CallbackWriter writer(options);
  const int prompt_tokens = static_cast<int>(job.request.prompt.size());
  server::ReplyBuilder builder({.tokenizer = tokenizer, .model = "", .id = "", .prompt_tokens = prompt_tokens},
                               std::move(job.rules), std::move(job.stop_strings), &writer);
  std::vector<int32_t> tokens;
  Submission submission(runner, std::move(job.request));
  while (!builder.reply().ending) {
    const std::optional<Event> event = submission.next(options.cancel);
    if (!event) break;
    if (!event->token) fail("{}", event->error);
    tokens.push_back(*event->token);
    builder.add(*event);
  }
  Reply reply = public_reply(builder.reply());
  reply.tokens = std::move(tokens);
  return reply;
}

}  // namespace terrace::library
