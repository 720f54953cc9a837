#include "server/call.h"

namespace terrace::server {

void Call::join_queue(int places) {
  // Only the I/O thread adds to the count.
  if (ledger_.in_hand >= places) {
    throw ApiError(429, fmt::format("the server has its limit of {} requests in hand; try again soon", places), "",
                   "rate_limit_exceeded");
  }
  ++ledger_.in_hand;
  queued_ = true;
}

void Call::leave_queue() {
  if (std::exchange(queued_, false)) --ledger_.in_hand;
}

void Call::respond(Exchange& exchange, std::string body, std::string_view note) {
  end(200, note);
  exchange.respond(200, kJsonType, std::move(body));
}

void Call::refuse(Exchange& exchange, const ApiError& error) {
  end(error.status, error.what());
  exchange.respond(error.status, kJsonType, shape_(error));
}

void Call::end(int status, std::string_view note) {
  leave_queue();
  ledger_.metrics.count_request(route_, status);
  if (!note.empty()) ledger_.log(fmt::format("{} {} in {:.2f} s: {:.500}", route_, status, age_.seconds(), note));
}

void Call::note_first_token() { ledger_.metrics.count_first_token(age_.seconds()); }

}  // namespace terrace::server
