#pragma once

#include <atomic>
#include <csignal>

namespace terrace::cli {

/// While it lives, a signal is only noted.
template <int kSignal>
class SignalWatch {
 public:
  enum class Times {
    always,
    once,  ///< the next one has its usual effect, unless an outer watch notes that too
  };

  explicit SignalWatch(Times times = Times::always) {
    came_ = false;
    sigaction(kSignal, nullptr, &previous_);
    struct sigaction action = {};
    action.sa_handler = note;
    action.sa_flags = SA_RESTART;
    if (times == Times::once && previous_.sa_handler != note) action.sa_flags |= SA_RESETHAND;
    sigaction(kSignal, &action, nullptr);
  }
  ~SignalWatch() { sigaction(kSignal, &previous_, nullptr); }
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  bool came() const { return came_; }
  /// The same, and forgets it.
  bool take() { return came_.exchange(false); }

 private:
  static void note(int /*signal*/) { came_ = true; }

  static inline std::atomic<bool> came_;
  struct sigaction previous_ = {};
};

/// For Ctrl-C.
using Interrupt = SignalWatch<SIGINT>;

}  // namespace terrace::cli
