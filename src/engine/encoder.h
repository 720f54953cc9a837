#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/encoder_plan.h"
#include "engine/request.h"
#include "text/tokenizer.h"

namespace terrace {

struct EncodeRequest {
  std::vector<std::vector<int32_t>> inputs;  ///< whole prompts, as text/retrieval.h makes them
  int dimensions = 0;                        ///< of an embedder's vectors; 0 for all
};

/// The end of a request.
struct Encoded {
  RequestId request = 0;
  /// For each input in turn, an embedder's vector of length 1, or a reranker's logit of yes less that of no.
  std::vector<float> values = {};
  int64_t tokens = 0, shared_tokens = 0;  ///< of all inputs; those of them that were not read again
  std::string error = {};                 ///< if it failed, one line that names the cause
};

/// These count from the start.
struct EncoderStatistics {
  int64_t inputs = 0, steps = 0;
  int64_t tokens = 0, shared_tokens = 0;
  double seconds = 0;
  bool device_failed = false;  ///< in its last step
};

/// A reranker's score, from 0 to 1, for one of its `Encoded::values`.
double relevance(float logit_difference);
/// The numbers of the `count` largest values, or of all, from the largest down. Ties go to the lower number.
std::vector<size_t> best_first(std::span<const float> values, size_t count);

/// An embedder or a reranker on a device. It packs the inputs of all its requests into steps, and an input's result has
/// the same bytes whatever else they hold. One thread uses it at a time.
///
///     const model::Checkpoint checkpoint(path, model::Purpose::embedding);
///     Encoder encoder(checkpoint, tokenizer, plan_encoders(std::array{&checkpoint}, {}).each[0], {});
///     encoder.submit({.inputs = prompts});
///     while (!encoder.idle()) {
///       for (const Encoded& result : encoder.step()) ...
///     }
class Encoder {
 public:
  /// Loads the weights. `checkpoint` must outlive the encoder.
  Encoder(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer, const EncoderPlan& plan,
          const EngineOptions& options);
  ~Encoder();

  /// The most tokens in an input.
  int window() const;
  ops::Device& device();

  /// Checks a request and queues it.
  RequestId submit(EncodeRequest request);
  /// Drops a request, with no result. One that has ended is ignored.
  void cancel(RequestId request);
  bool idle() const;

  /// Reads as many inputs as fit in a step, and returns the requests that end with it. A request that needs several
  /// steps lets the others go first each time. If the device fails, so do the requests in the step.
  std::vector<Encoded> step();

  EncoderStatistics statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace terrace
