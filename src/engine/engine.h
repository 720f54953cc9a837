#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "model/checkpoint.h"
#include "ops/device.h"

namespace terrace {

struct StepResult {
  ops::Path path = ops::Path::decode;
  int rows = 0;
  int sequences = 0;
  std::vector<Event> events;  ///< each request's in order; none for one that is still in its prompt
};

struct EngineStatistics {
  int waiting = 0, running = 0;   ///< requests
  int pages = 0, busy_pages = 0;  ///< of keys and values on the device; those that running requests hold
  int64_t cache_ram_bytes = 0;    ///< that the prefix cache holds
  bool device_failed = false;     ///< in its last step

  // The rest count from the start.
  int64_t prompt_tokens = 0, cached_tokens = 0;  ///< of prompts: read, and taken from the cache
  int64_t reply_tokens = 0;
  int64_t decode_steps = 0;
  int64_t drafted_tokens = 0, accepted_tokens = 0;
  int64_t pauses = 0;  ///< of replies, for want of pages
  double prompt_seconds = 0, decode_seconds = 0;
};

/// A model on a device, serving requests a step at a time. One thread uses it at a time.
///
///     const model::Checkpoint checkpoint(path);
///     Engine engine(checkpoint, {});
///     engine.submit({.prompt = tokens, .max_tokens = 64});
///     while (!engine.idle()) {
///       for (const Event& event : engine.step().events) ...
///     }
class Engine {
 public:
  /// Plans memory, loads the weights and reserves the rest. `checkpoint` must outlive the engine.
  Engine(const model::Checkpoint& checkpoint, const EngineOptions& options);
  ~Engine();

  const ops::Capacity& capacity() const;
  const MemoryPlan& plan() const;
  /// The device, or all that share the model.
  ops::Observable& device();
  /// The GPU memory that the process holds, the driver's share included.
  int64_t vram_bytes() const;

  /// Checks a request and queues it. Its reply does not depend on any other request, earlier or in flight.
  RequestId submit(Request request);
  /// Drops a request, with no further event. One that has ended is ignored.
  void cancel(RequestId request);
  bool idle() const;

  /// Reads a chunk of the prompts, or extends every running reply by one token or more. The result stays until the
  /// next step or `use_idle_time`. If the device fails, so do the requests that have started, each by an event.
  const StepResult& step();

  /// While `idle`, does one short step of work that makes later requests faster. False if there was none to do.
  bool use_idle_time();

  /// Changes `EngineOptions::draft_window`. It loads no draft head that the checkpoint lacks.
  void set_draft_window(int window);

  EngineStatistics statistics() const;
  /// For each layer that has routed experts, the draft head's last.
  std::vector<ops::LayerCensus> expert_census();

  using LogitsObserver = std::function<void(int position, std::span<const float> logits)>;

  /// Reports the logits after each of `tokens`, in order. With `window` 0 it reads them as a prompt, which is slow
  /// without `EngineOptions::all_logits`; otherwise by decode steps of that many rows, or `kMaxWindow` if that is less.
  /// The engine must be idle, and its prefix cache is emptied.
  void score(std::span<const int32_t> tokens, int window, const LogitsObserver& observe);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace terrace
