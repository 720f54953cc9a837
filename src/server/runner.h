#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "server/generator.h"

namespace terrace::server {

/// Gets the events of one request. It is called on the engine's thread, so it only passes them on.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_event(const Event& event) = 0;
};

/// Work that takes turns with the generator's, on the same thread.
class Chore {
 public:
  virtual ~Chore() = default;
  virtual bool idle() const = 0;
  virtual void step() = 0;
  virtual void fail_all(const std::string& reason) = 0;
};

/// Steps a generator on one thread, for requests from any other. They join and leave between steps.
class Runner {
 public:
  explicit Runner(Generator& generator) : generator_(generator), statistics_(generator.statistics()) {}

  /// Before `run`. The generator and the chores that have work get equal shares of the time.
  void add(Chore& chore) { turns_.push_back({&chore}); }
  /// Calls `task`, which must not throw, between steps. False if the runner is stopping, and will not.
  bool post(std::function<void()> task);

  /// Holds `listener` until its last event, or until it is cancelled.
  void submit(Request request, const std::shared_ptr<Listener>& listener);
  void cancel(std::shared_ptr<Listener> listener);
  /// As of the last step.
  EngineStatistics statistics() const;

  /// Returns after `stop`.
  void run();
  /// Fails the requests in flight, and all later ones.
  void stop();
  bool stopping() const;

 private:
  struct Turn {
    Chore* chore = nullptr;  ///< null for the generator
    std::chrono::steady_clock::duration spent{};
  };

  void start(Request request, const std::shared_ptr<Listener>& listener);
  /// These two are false if there was nothing to do.
  bool work();
  bool generate();
  void fail_all(const std::string& reason);
  void publish_statistics();

  Generator& generator_;
  std::unordered_map<RequestId, std::shared_ptr<Listener>> listeners_;
  std::vector<Turn> turns_{1};

  mutable std::mutex mutex_;  ///< for the rest
  std::condition_variable changed_;
  std::vector<std::function<void()>> orders_;
  EngineStatistics statistics_;
  bool stopping_ = false;
};

}  // namespace terrace::server
