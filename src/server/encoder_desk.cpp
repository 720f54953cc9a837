#include "server/encoder_desk.h"

#include <utility>

namespace terrace::server {

struct EncoderDesk::Ticket {
  RetrievalJob job;
  std::shared_ptr<Call> call;
  std::shared_ptr<Exchange> exchange;
  RequestId request = -1;
};

void EncoderDesk::submit(RetrievalJob job, std::shared_ptr<Call> call, const std::shared_ptr<Exchange>& exchange) {
  const auto ticket = std::make_shared<Ticket>(Ticket{std::move(job), std::move(call), exchange});
  if (!runner_.post([this, ticket] { start(ticket); })) throw ApiError(503, "the server is stopping");
  exchange->on_disconnect([this, weak = std::weak_ptr(ticket)] {
    runner_.post([this, weak] {
      if (const auto left = weak.lock()) abandon(*left);
    });
  });
}

EncoderStatistics EncoderDesk::statistics() const {
  const std::lock_guard lock(mutex_);
  return statistics_;
}

void EncoderDesk::start(const std::shared_ptr<Ticket>& ticket) try {
  ticket->request = model_.encoder.submit(std::move(ticket->job.request));
  tickets_.emplace(ticket->request, ticket);
} catch (const std::exception& error) {
  answer(ticket, {.error = error.what()});
}

void EncoderDesk::abandon(const Ticket& ticket) {
  if (tickets_.erase(ticket.request) == 0) return;
  model_.encoder.cancel(ticket.request);
  ticket.call->end(kClientGone, "the client left");
}

void EncoderDesk::step() {
  std::vector<Encoded> results = model_.encoder.step();
  {
    const std::lock_guard lock(mutex_);
    statistics_ = model_.encoder.statistics();
  }
  for (Encoded& result : results) {
    std::shared_ptr<Ticket> ticket = std::move(tickets_.extract(result.request).mapped());
    answer(std::move(ticket), std::move(result));
  }
}

void EncoderDesk::fail_all(const std::string& reason) {
  for (const auto& [request, ticket] : std::exchange(tickets_, {})) {
    model_.encoder.cancel(request);
    answer(ticket, {.error = reason});
  }
}

void EncoderDesk::answer(std::shared_ptr<Ticket> ticket, Encoded result) {
  workers_.post([this, ticket = std::move(ticket), result = std::move(result)] {
    try {
      if (!result.error.empty()) fail("{}", result.error);
      ticket->call->respond(*ticket->exchange, ticket->job.write(result),
                            fmt::format("{} tokens, {} of them shared", result.tokens, result.shared_tokens));
    } catch (const std::exception& error) {
      ticket->call->refuse(*ticket->exchange, {runner_.stopping() ? 503 : 500, error.what()});
    }
  });
}

}  // namespace terrace::server
