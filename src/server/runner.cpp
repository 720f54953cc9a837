#include "server/runner.h"

#include <algorithm>
#include <utility>

namespace terrace::server {
namespace {

constexpr const char* kStopping = "the server is stopping";

Event failure(const std::string& reason) { return {.finish = Finish::failed, .error = reason}; }

void step_chore(Chore& chore) try { chore.step(); } catch (const std::exception& error) {
  chore.fail_all(error.what());
}

}  // namespace

bool Runner::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return false;
  orders_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

void Runner::submit(Request request, const std::shared_ptr<Listener>& listener) {
  const bool taken =
      post([this, request = std::move(request), listener]() mutable { start(std::move(request), listener); });
  if (!taken) listener->on_event(failure(kStopping));
}

void Runner::cancel(std::shared_ptr<Listener> listener) {
  post([this, listener = std::move(listener)] {
    const auto found = std::ranges::find_if(listeners_, [&](const auto& entry) { return entry.second == listener; });
    if (found == listeners_.end()) return;
    generator_.cancel(found->first);
    listeners_.erase(found);
  });
}

EngineStatistics Runner::statistics() const {
  const std::lock_guard lock(mutex_);
  return statistics_;
}

void Runner::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_one();
}

bool Runner::stopping() const {
  const std::lock_guard lock(mutex_);
  return stopping_;
}

void Runner::run() {
  for (bool busy = false;; busy = work()) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return busy || stopping_ || !orders_.empty(); });
    const std::vector<std::function<void()>> orders = std::exchange(orders_, {});
    const bool last = stopping_;
    lock.unlock();
    for (const std::function<void()>& order : orders) order();
    if (last) break;
  }
  fail_all(kStopping);
  for (const Turn& turn : turns_) {
    if (turn.chore != nullptr) turn.chore->fail_all(kStopping);
  }
}

void Runner::start(Request request, const std::shared_ptr<Listener>& listener) try {
  listeners_.emplace(generator_.submit(std::move(request)), listener);
} catch (const std::exception& error) {
  listener->on_event(failure(error.what()));
}

bool Runner::work() {
  publish_statistics();
  Turn* next = nullptr;
  for (Turn& turn : turns_) {
    const bool idle = turn.chore != nullptr ? turn.chore->idle() : generator_.idle();
    if (!idle && (next == nullptr || turn.spent < next->spent)) next = &turn;
  }
  if (next == nullptr) return generate();
  // Those without work save up no time.
  for (Turn& turn : turns_) turn.spent = std::max(turn.spent, next->spent);

  const auto start = std::chrono::steady_clock::now();
  if (next->chore == nullptr) {
    generate();
  } else {
    step_chore(*next->chore);
  }
  next->spent += std::chrono::steady_clock::now() - start;
  return true;
}

bool Runner::generate() try {
  if (generator_.idle()) return generator_.use_idle_time();
  const StepResult& step = generator_.step();
  publish_statistics();
  for (const Event& event : step.events) {
    listeners_.at(event.request)->on_event(event);
    if (event.finish) listeners_.erase(event.request);
  }
  return true;
} catch (const std::exception& error) {
  fail_all(error.what());
  return false;
}

void Runner::fail_all(const std::string& reason) {
  for (const auto& [request, listener] : std::exchange(listeners_, {})) {
    generator_.cancel(request);
    listener->on_event(failure(reason));
  }
  publish_statistics();
}

void Runner::publish_statistics() {
  const EngineStatistics statistics = generator_.statistics();
  const std::lock_guard lock(mutex_);
  statistics_ = statistics;
}

}  // namespace terrace::server
