#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "server/call.h"
#include "server/dialects/retrieval.h"
#include "server/runner.h"
#include "server/work_queue.h"

namespace terrace::server {

/// Takes requests to one encoder on the engine's thread, and their results to a worker, which writes the response.
class EncoderDesk final : public Chore {
 public:
  EncoderDesk(const ServedEncoder& model, Runner& runner, WorkQueue& workers)
      : model_(model), runner_(runner), workers_(workers) {}

  // Any thread may call these three.
  const ServedEncoder& model() const { return model_; }
  void submit(RetrievalJob job, std::shared_ptr<Call> call, const std::shared_ptr<Exchange>& exchange);
  /// As of the last step.
  EncoderStatistics statistics() const;

  bool idle() const override { return tickets_.empty(); }
  void step() override;
  void fail_all(const std::string& reason) override;

 private:
  struct Ticket;

  void start(const std::shared_ptr<Ticket>& ticket);
  void abandon(const Ticket& ticket);
  void answer(std::shared_ptr<Ticket> ticket, Encoded result);

  const ServedEncoder& model_;
  Runner& runner_;
  WorkQueue& workers_;
  std::unordered_map<RequestId, std::shared_ptr<Ticket>> tickets_;

  mutable std::mutex mutex_;  ///< for the rest
  EncoderStatistics statistics_;
};

}  // namespace terrace::server
