#include "tune/bench.h"

#include <numeric>
#include <random>

#include "base/error.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "engine/devices.h"
#include "engine/survey.h"

namespace terrace::tune {
namespace {

/// Made-up tokens must teach an expert cache nothing that lasts.
std::unique_ptr<RememberedCache> forgetful_cache(const model::Checkpoint& checkpoint, EngineOptions options) {
  options.history_folder.clear();
  return std::make_unique<RememberedCache>(checkpoint.weights(), options);
}

}  // namespace

Bench::Bench(const model::Checkpoint& checkpoint, const EngineOptions& options)
    : plan_(make_plan(survey(checkpoint, options).inputs)),
      experts_(plan_.vram.cached ? forgetful_cache(checkpoint, options) : nullptr),
      device_(open_device(checkpoint, resolve_device(options.device), plan_, options,
                          experts_ ? experts_->policy_for({0, checkpoint.config().layers}) : nullptr)),
      model_(checkpoint, *device_, plan_.capacity, plan_.ram.releases_pages),
      tokens_(std::max(chunk(), ops::kMaxWindow)),
      pages_(ceil_div<size_t>(tokens_.size(), ops::kPageTokens)) {
  std::minstd_rand random;
  for (int32_t& token : tokens_) token = static_cast<int32_t>(random() % checkpoint.config().vocabulary);
  std::iota(pages_.begin(), pages_.end(), 0);
}

Step Bench::step(ops::Path path, int rows) {
  const int most = path == ops::Path::prompt ? chunk() : std::min(ops::kMaxWindow, plan_.capacity.context);
  if (rows > most) fail("a step of {} rows is more than the {} that fit; see --prefill and -c", rows, most);
  // As in a reply: every row of a decode step gets logits, and the last of a prompt, on which all its rows bear.
  std::vector<int32_t> outputs(path == ops::Path::prompt ? 1 : rows);
  std::iota(outputs.begin(), outputs.end(), rows - static_cast<int>(outputs.size()));

  const auto logits = [=, this] {
    run(path, rows, outputs);
    std::vector<float> all;
    for (int output = 0; output < std::ssize(outputs); ++output) {
      const std::span<const float> row = model_.head().logits(output);
      all.insert(all.end(), row.begin(), row.end());
    }
    return all;
  };
  const auto seconds = [=, this] {
    const Stopwatch stopwatch;
    run(path, rows, outputs);
    return stopwatch.seconds();
  };
  return {logits, seconds};
}

void Bench::run(ops::Path path, int rows, std::span<const int32_t> outputs) {
  const model::Input input{{.slot = 0, .position = 0, .count = rows, .pages = pages_}, tokens_};
  model_.forward(path, {&input, 1}, outputs);
  model_.head().best(0);  // waits for the step
}

}  // namespace terrace::tune
