#include "engine/encoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <numeric>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/devices.h"
#include "engine/packer.h"
#include "model/encoder_pass.h"

namespace terrace {
namespace {

/// A request in the queue.
struct EncodeJob {
  EncodeRequest request;
  Encoded result;
  size_t done = 0;  ///< inputs

  bool ended() const { return done == request.inputs.size() || !result.error.empty(); }
};

/// The row of the head for yes, less that for no. Empty for an embedder.
std::vector<double> verdict_weights(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  if (checkpoint.config().purpose != model::Purpose::reranking) return {};
  const MatrixView& head = checkpoint.weights().head;
  const auto row_of = [&](std::string_view answer, int classifier_row) {
    std::vector<float> values(head.columns);
    const std::optional<int32_t> row = head.rows <= 2 ? classifier_row : tokenizer.find(answer);
    if (head.rows == 1 && row == 1) return values;
    if (!row || *row >= head.rows) fail("the model has no token '{}', which a reranker needs", answer);
    dequantise(head.slice(*row, 1), values.data());
    return values;
  };
  const std::vector<float> yes = row_of("yes", 0), no = row_of("no", 1);
  std::vector<double> difference(head.columns);
  std::ranges::transform(yes, no, difference.begin(), std::minus<double>());
  return difference;
}

/// The order of the sum is fixed, with enough partial sums to keep a processor busy.
template <class T>
double dot_in_fp64(std::span<const float> x, const T* y) {
  constexpr size_t kSums = 8;
  std::array<double, kSums> sums{};
  size_t i = 0;
  for (; i + kSums <= x.size(); i += kSums) {
    for (size_t j = 0; j < kSums; ++j) sums[j] += double{x[i + j]} * y[i + j];
  }
  double total = 0;
  for (; i < x.size(); ++i) total += double{x[i]} * y[i];
  for (const double sum : sums) total += sum;
  return total;
}

std::unique_ptr<ops::Device> open_for_encoder(const model::Checkpoint& checkpoint, const EncoderPlan& plan,
                                              const EngineOptions& options) {
  return open_device(checkpoint, plan.device, {.capacity = plan.capacity, .chunk = plan.chunk, .vram = {}, .ram = {}},
                     options, nullptr);
}

}  // namespace

double relevance(float logit_difference) { return 1 / (1 + std::exp(-double{logit_difference})); }

std::vector<size_t> best_first(std::span<const float> values, size_t count) {
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return values[index]; });
  order.resize(std::min(count, order.size()));
  return order;
}

struct Encoder::State {
  State(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer, const EncoderPlan& plan,
        const EngineOptions& options)
      : config(checkpoint.config()),
        window(plan.capacity.context),
        verdict(verdict_weights(checkpoint, tokenizer)),
        device(open_for_encoder(checkpoint, plan, options)),
        pass(checkpoint, *device, plan.capacity, plan.releases_pages),
        packer(plan.capacity, plan.chunk) {}

  void pack();
  void run();
  void take(EncodeJob& job, std::span<const float> hidden) const;

  const model::Config& config;
  int window;
  std::vector<double> verdict;
  std::unique_ptr<ops::Device> device;
  model::EncoderPass pass;
  Packer packer;

  std::list<EncodeJob> jobs;
  std::vector<EncodeJob*> owners;  ///< of the step's runs
  RequestId next_id = 0;
  bool front_had_turn = false;
  EncoderStatistics totals;
};

void Encoder::State::pack() {
  if (front_had_turn) jobs.splice(jobs.end(), jobs, jobs.begin());
  packer.begin();
  owners.clear();
  for (EncodeJob& job : jobs) {
    for (const std::vector<int32_t>& input : std::span(job.request.inputs).subspan(job.done)) {
      if (!packer.add(input)) return packer.keep_for(input);
      owners.push_back(&job);
    }
  }
}

void Encoder::State::run() {
  const std::span<const float> hidden = pass.run(packer.step(), packer.tokens());
  for (size_t i = 0; i < owners.size(); ++i) {
    const ops::Run& run = packer.step().runs[i];
    EncodeJob& job = *owners[i];
    take(job, hidden.subspan(i * config.width, config.width));
    ++job.done;
    job.result.tokens += run.position + run.count;
    job.result.shared_tokens += run.position;
    totals.tokens += run.count;
    totals.shared_tokens += run.position;
  }
  totals.inputs += std::ssize(owners);
  ++totals.steps;
}

void Encoder::State::take(EncodeJob& job, std::span<const float> hidden) const {
  std::vector<float>& values = job.result.values;
  bool usable = false;
  if (verdict.empty()) {
    const std::span<const float> kept = hidden.first(job.request.dimensions);
    const double scale = 1 / std::sqrt(dot_in_fp64(kept, kept.data()));
    usable = std::isfinite(scale) && scale > 0;
    values.resize(values.size() + kept.size());
    std::ranges::transform(kept, values.end() - std::ssize(kept),
                           [=](float x) { return static_cast<float>(x * scale); });
  } else {
    usable = std::isfinite(values.emplace_back(dot_in_fp64(hidden, verdict.data())));
  }
  if (!usable && job.result.error.empty()) {
    job.result.error = fmt::format("the result for input {} is not finite; the model's file may be damaged", job.done);
  }
}

Encoder::Encoder(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer, const EncoderPlan& plan,
                 const EngineOptions& options) {
  if (checkpoint.config().purpose == model::Purpose::chat)
    fail("an encoder needs a checkpoint that was opened for one");
  state_ = std::make_unique<State>(checkpoint, tokenizer, plan, options);
}

Encoder::~Encoder() = default;

int Encoder::window() const { return state_->window; }
ops::Device& Encoder::device() { return *state_->device; }
bool Encoder::idle() const { return state_->jobs.empty(); }
EncoderStatistics Encoder::statistics() const { return state_->totals; }

RequestId Encoder::submit(EncodeRequest request) {
  const model::Config& config = state_->config;
  if (request.inputs.empty()) fail("the request has no inputs");
  for (const std::vector<int32_t>& input : request.inputs) check_prompt(input, config.vocabulary, window());
  if (request.dimensions < 0 || request.dimensions > config.width) {
    fail("the width is {}, but must be from 1 to {}", request.dimensions, config.width);
  }
  if (request.dimensions == 0) request.dimensions = config.width;
  const size_t values = request.inputs.size() * (state_->verdict.empty() ? request.dimensions : 1);
  state_->jobs.push_back({std::move(request), {.request = state_->next_id}});
  state_->jobs.back().result.values.reserve(values);
  return state_->next_id++;
}

void Encoder::cancel(RequestId request) {
  if (!idle() && state_->jobs.front().result.request == request) state_->front_had_turn = false;
  state_->jobs.remove_if([&](const EncodeJob& job) { return job.result.request == request; });
}

std::vector<Encoded> Encoder::step() {
  State& state = *state_;
  if (idle()) return {};
  const Stopwatch stopwatch;
  state.pack();
  try {
    state.run();
    state.totals.device_failed = false;
  } catch (const Error& error) {
    state.totals.device_failed = true;
    state.packer.forget();
    for (EncodeJob* job : state.owners) job->result.error = error.what();
  }
  state.front_had_turn = !state.owners.back()->ended();

  std::vector<Encoded> ended;
  for (EncodeJob& job : state.jobs) {
    if (job.ended()) ended.push_back(job.result.error.empty() ? std::move(job.result) : job.result);
  }
  state.jobs.remove_if(std::mem_fn(&EncodeJob::ended));
  state.totals.seconds += stopwatch.seconds();
  return ended;
}

}  // namespace terrace
