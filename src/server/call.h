#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/stopwatch.h"
#include "server/api_error.h"
#include "server/http.h"
#include "server/metrics.h"

namespace terrace::server {

inline constexpr std::string_view kJsonType = "application/json";
inline constexpr int kClientGone = 499;

/// The accounts that all of a server's requests share.
struct Ledger {
  Metrics metrics;
  std::atomic<int> in_hand = 0;  ///< requests that hold a place in the queue
  std::function<void(std::string_view)> log;
};

/// One request, from its head to its end, at which it is counted and logged. One thread uses it at a time.
class Call {
 public:
  using ErrorShape = std::string (*)(const ApiError&);

  /// `route` is as `Metrics` wants it.
  Call(Ledger& ledger, std::string_view route, ErrorShape shape) : ledger_(ledger), route_(route), shape_(shape) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { leave_queue(); }

  /// Takes one of `places` until the call ends, or throws a 429.
  void join_queue(int places);

  void respond(Exchange& exchange, std::string body, std::string_view note = "");
  void refuse(Exchange& exchange, const ApiError& error);
  /// For a call that answers by other means. It comes before the last bytes, since the client may at once ask again.
  void end(int status, std::string_view note);
  void note_first_token();

 private:
  void leave_queue();

  Ledger& ledger_;
  std::string_view route_;
  ErrorShape shape_;
  bool queued_ = false;
  Stopwatch age_;
};

}  // namespace terrace::server
