#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/sampler.h"
#include "text/constraint.h"

namespace terrace {

using RequestId = int64_t;

inline constexpr int kNoTokenLimit = std::numeric_limits<int>::max();
inline constexpr int kMaxTopLogprobs = 100;

struct Request {
  std::vector<int32_t> prompt;
  int max_tokens = kNoTokenLimit;
  Sampling sampling = {};
  std::vector<int32_t> stop_tokens = {};
  /// Asks for each token's log-probability, and for this many of the most likely tokens beside it.
  std::optional<int> top_logprobs = {};
  std::shared_ptr<Constraint> constraint = {};
  /// Lengths of the prompt's prefixes at which later prompts are likely to branch, such as the ends of the system
  /// prompt and of the last message. They change speed alone, and one outside the prompt is ignored.
  std::vector<int> checkpoints = {};
};

/// Fails, naming it, on a token that is not in the vocabulary.
void check_ids(std::span<const int32_t> tokens, int vocabulary);
/// Fails, naming the cause, unless there are from 1 to `context` tokens, each of them in the vocabulary.
void check_prompt(std::span<const int32_t> tokens, int vocabulary, int context);

/// Why a reply ended.
enum class Finish {
  stop_token,
  max_tokens,
  context_full,
  failed,  ///< by NaN or its constraint, alone; or by the device, with all that had started
};

/// A token of a reply, or its failure.
struct Event {
  RequestId request = 0;
  std::optional<int32_t> token = {};  ///< absent only with `Finish::failed`
  std::optional<Finish> finish = {};  ///< present in a request's last event
  std::string error = {};             ///< with `Finish::failed`, one line that names the cause
  int cached_tokens = 0;              ///< of the prompt, those that were not read again
  /// With `Request::top_logprobs`. They are the model's own, before any penalty, constraint or temperature.
  float logprob = 0;
  std::vector<ScoredToken> top_logprobs = {};  ///< most likely first
};

}  // namespace terrace
