#include "backend/gpu/tiers/listener.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>

#include "base/error.h"

namespace terrace::gpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Longer than the gap between two steps of a reply, and than the gap between two requests of a step.
constexpr std::chrono::microseconds kSpinTime{1500}, kStepSpinTime{30'000};
constexpr std::chrono::microseconds kNap{50};

/// The host's workers, which are slow to wake, stay awake for longer than this.
constexpr std::chrono::microseconds kRousingTime{100};
/// Tending takes the store's lock, which the thread that launches steps needs too.
constexpr int kPollsPerTending = 64;

template <class Predicate>
bool spin_until(const Predicate& ready, std::chrono::microseconds time) {
  const auto deadline = Clock::now() + time;
  do {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  } while (Clock::now() < deadline);
  return false;
}

}  // namespace

struct Listener::State {
  std::shared_ptr<Mailbox> mailbox;
  std::chrono::milliseconds patience{};

  std::mutex mutex;
  std::condition_variable changed;
  std::atomic<bool> in_step = false, stopping = false;  ///< set under `mutex`
  bool stopped = false;
  std::atomic<int> next_layer = 0;  ///< the first that may yet ask
  std::exception_ptr failure;

  template <class Change>
  void announce(const Change& change) {
    {
      const std::lock_guard lock(mutex);
      change();
    }
    changed.notify_all();
  }

  template <class Predicate>
  bool nap_until(const Predicate& ready) const {
    for (const auto deadline = Clock::now() + patience; !ready(); std::this_thread::sleep_for(kNap)) {
      if (Clock::now() > deadline) return false;
    }
    return true;
  }

  [[noreturn]] void fail_unanswered() const { fail("the host's experts did not answer in {} ms", patience.count()); }

  /// Keeps the host's workers awake meanwhile.
  template <class Predicate>
  bool spin_with_workers(const Predicate& ready, std::chrono::microseconds time) const {
    for (int round = 0; round < time / kRousingTime; ++round) {
      if (spin_until(ready, kRousingTime)) return true;
      mailbox->rouse();
    }
    return false;
  }

  /// Returns the layer that asked, which is `first` or a later one.
  int await_request(int first) const {
    int polls = 0;
    const auto ready = [&] {
      if (mailbox->requested_layer() >= first || stopping) return true;
      if (polls++ % kPollsPerTending == 0) mailbox->tend();
      return false;
    };
    if (!spin_with_workers(ready, kStepSpinTime) && !nap_until(ready)) {
      fail("the GPU did not get past layer {} in {} ms", first, patience.count());
    }
    if (stopping) fail("the device was closed during a step");
    return mailbox->requested_layer();
  }

  void serve_step() {
    try {
      mailbox->rouse();
      while (next_layer < mailbox->range().end) {
        const int layer = await_request(next_layer);
        mailbox->serve(layer);
        next_layer = layer + 1;
      }
    } catch (...) {
      failure = std::current_exception();
      mailbox->release();
    }
  }

  void listen() {
    const auto called = [&] { return in_step || stopping; };
    for (bool awake = false;; awake = spin_with_workers(called, kSpinTime)) {
      if (!awake) {
        std::unique_lock lock(mutex);
        changed.wait(lock, called);
      }
      if (!in_step) return announce([&] { stopped = true; });
      serve_step();
      announce([&] { in_step = false; });
    }
  }
};

Listener::Listener(std::shared_ptr<Mailbox> mailbox, std::chrono::milliseconds patience)
    : state_(std::make_shared<State>()) {
  state_->mailbox = std::move(mailbox);
  state_->patience = patience;
  try {
    thread_ = std::thread([state = state_] { state->listen(); });
  } catch (const std::system_error& error) {
    fail("cannot start a thread for the host's experts: {}", error.what());
  }
}

Listener::~Listener() {
  state_->announce([&] { state_->stopping = true; });
  std::unique_lock lock(state_->mutex);
  const bool stopped = state_->changed.wait_for(lock, state_->patience, [&] { return state_->stopped; });
  lock.unlock();
  stopped ? thread_.join() : thread_.detach();
}

void Listener::begin_step() {
  state_->next_layer = state_->mailbox->range().first;
  state_->announce([&] { state_->in_step = true; });
}

void Listener::await_layer(int layer) {
  const auto ready = [&] { return state_->next_layer > layer || !state_->in_step; };
  if (!spin_until(ready, kSpinTime) && !state_->nap_until(ready)) state_->fail_unanswered();
}

void Listener::await_step() {
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  // Twice the patience lets the listener report a silent device first.
  for (int seen = state.next_layer; !state.changed.wait_for(lock, 2 * state.patience, [&] { return !state.in_step; });
       seen = state.next_layer) {
    if (seen == state.next_layer) state.fail_unanswered();
  }
  if (state.failure) std::rethrow_exception(state.failure);
}

}  // namespace terrace::gpu
