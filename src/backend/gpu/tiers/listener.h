#pragma once

#include <chrono>
#include <memory>
#include <thread>

#include "backend/gpu/tiers/mailbox.h"

namespace terrace::gpu {

/// The one thread that polls a mailbox, so that the thread that launches a step may block in the driver. It takes that
/// thread's place in the host's pool, and sleeps between steps.
class Listener {
 public:
  Listener(std::shared_ptr<Mailbox> mailbox, std::chrono::milliseconds patience);
  /// A thread that is stuck in the host's experts is left behind, with all that it refers to.
  ~Listener();

  /// Serves the requests of the step that the mailbox has begun.
  void begin_step();
  /// Polls until this layer, which has asked, is served, or the step has failed.
  void await_layer(int layer);
  /// Sleeps until all are served. Fails if that failed, or if no layer was served for too long.
  void await_step();

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace terrace::gpu
