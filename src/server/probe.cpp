#include "server/probe.h"

#include <utility>

namespace terrace::server {
namespace {

constexpr std::chrono::milliseconds kReadingLife{250};
/// A step can take long, and a client that gives up stays on the list until it ends.
constexpr size_t kMaxAskers = 256;

}  // namespace

void Probe::answer(const std::shared_ptr<Call>& call, const std::shared_ptr<Exchange>& exchange) {
  std::unique_lock lock(mutex_);
  if (Clock::now() < fresh_until_) return call->respond(*exchange, latest_);
  if (askers_.size() == kMaxAskers) {
    const std::string reason = fmt::format("{} requests already wait for the engine's step to end", kMaxAskers);
    return call->refuse(*exchange, {429, reason, "", "rate_limit_exceeded"});
  }
  askers_.push_back({call, exchange});
  if (askers_.size() > 1) return;
  lock.unlock();
  if (!runner_.post([this] { read(); })) refuse_all({503, "the server is stopping"});
}

void Probe::read() try {
  workers_.post([this, reading = read_()] { publish(reading); });
} catch (const std::exception& error) {
  refuse_all({500, error.what()});
}

void Probe::publish(const Reading& reading) try {
  std::string text = reading();
  const std::lock_guard lock(mutex_);
  latest_ = std::move(text);
  fresh_until_ = Clock::now() + kReadingLife;
  for (const auto& [call, exchange] : std::exchange(askers_, {})) call->respond(*exchange, latest_);
} catch (const std::exception& error) {
  refuse_all({500, error.what()});
}

void Probe::refuse_all(const ApiError& error) {
  const std::lock_guard lock(mutex_);
  for (const auto& [call, exchange] : std::exchange(askers_, {})) call->refuse(*exchange, error);
}

}  // namespace terrace::server
