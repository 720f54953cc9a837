#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/call.h"
#include "server/runner.h"
#include "server/work_queue.h"

namespace terrace::server {

/// Values copied from the engine, and a way to write them as JSON on another thread.
using Reading = std::function<std::string()>;

/// Answers requests for something that only the engine's thread may read, between its steps. It reads only when asked.
/// Requests that come close together share a reading, so any number of clients cost the engine the same.
class Probe {
 public:
  Probe(Runner& runner, WorkQueue& workers, std::function<Reading()> read)
      : runner_(runner), workers_(workers), read_(std::move(read)) {}

  /// On the I/O thread.
  void answer(const std::shared_ptr<Call>& call, const std::shared_ptr<Exchange>& exchange);

 private:
  using Clock = std::chrono::steady_clock;

  struct Asker {
    std::shared_ptr<Call> call;
    std::shared_ptr<Exchange> exchange;
  };

  void read();
  void publish(const Reading& reading);
  void refuse_all(const ApiError& error);

  Runner& runner_;
  WorkQueue& workers_;
  std::function<Reading()> read_;

  std::mutex mutex_;           ///< for the rest
  std::vector<Asker> askers_;  ///< while there are any, a reading is on its way
  std::string latest_;
  Clock::time_point fresh_until_;
};

}  // namespace terrace::server
