#include <sys/resource.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "engine/devices.h"

namespace terrace::cli {
namespace bench {
namespace {

constexpr int kFirstToken = 1000;
/// Requests have ids this far apart, or they would share their experts.
constexpr int kLeastIdGap = 10000;
/// With drafts, steps come in many shapes, each of which a device records and the engine times.
constexpr int kWarmUpTokens = 16, kDraftWarmUpTokens = 256;
constexpr int kShortPrompt = 64;

void count_tiers(const ops::TierStatistics& before, const ops::TierStatistics& after, Run& run) {
  using Counts = ops::TierStatistics;
  for (const auto count : {&Counts::hits, &Counts::on_host, &Counts::over_link, &Counts::missed_bytes,
                           &Counts::copied_bytes, &Counts::written_back_bytes, &Counts::spare_shortages}) {
    run.decode.tiers.*count = after.*count - before.*count;
  }
  for (const auto amount : {&Counts::carried, &Counts::carried_misses, &Counts::host_seconds, &Counts::device_seconds,
                            &Counts::waiting_seconds, &Counts::policy_seconds}) {
    run.decode.tiers.*amount = after.*amount - before.*amount;
  }
  run.prompt.tiers.rescued_bytes = after.rescued_bytes - before.rescued_bytes;
  run.prompt.tiers.streamed_bytes = after.streamed_bytes - before.streamed_bytes;
}

void count_disk(const ops::StoreStatistics& before, const ops::StoreStatistics& after, Run& run) {
  run.prompt.disk = after.prompt.plus(before.prompt, -1);
  run.decode.disk = after.decode.plus(before.decode, -1);
  run.decode.disk_guesses = after.guesses - before.guesses;
  run.decode.right_disk_guesses = after.right_guesses - before.right_guesses;
}

/// FNV-1a, a token at a time.
uint32_t checksum(const std::map<RequestId, std::vector<int32_t>>& replies) {
  uint32_t hash = 0x811c9dc5;
  for (const auto& [request, tokens] : replies) {
    for (const int32_t token : tokens) hash = (hash ^ static_cast<uint32_t>(token)) * 0x01000193;
  }
  return hash;
}

class Bench {
 public:
  Bench(Engine& engine, const model::Checkpoint& checkpoint, const Arguments& arguments)
      : engine_(engine), checkpoint_(checkpoint), arguments_(arguments) {}

  Result measure(const Job& job) {
    engine_.set_draft_window(job.draft_window);
    warm_up(job);
    Result result{.job = job, .run = median_run(job)};
    // The rows of a step might all use the same experts, so the floor counts the weights once.
    const Phase& decode = result.run.decode;
    const model::Traffic traffic =
        model::decode_traffic(checkpoint_.weights(), job.prompt + job.generate / 2, engine_.capacity().kv);
    result.step_bytes = static_cast<double>(traffic.weights) +
                        static_cast<double>(traffic.state) * decode.per_step(decode.sequences) -
                        std::min(result.missed_step_bytes(), static_cast<double>(traffic.experts));
    if (arguments_.bench.profile) {
      result.stages = engine_.device().profile([&] { run(job); });
      if (result.stages.empty()) warn(fmt::format("{} cannot time its stages", engine_.device().description()));
    }
    return result;
  }

 private:
  Request make_request(const Job& job, int index) const {
    Request request{.prompt = std::vector<int32_t>(job.prompt),
                    .max_tokens = std::max(job.generate, 1),
                    .sampling = arguments_.reply.sampling({})};
    request.sampling.seed = index;
    int64_t id = kFirstToken + int64_t{index} * std::max(job.prompt + job.generate, kLeastIdGap);
    for (int32_t& token : request.prompt) token = static_cast<int32_t>(id++ % checkpoint_.config().vocabulary);
    return request;
  }

  Run run(const Job& job) {
    for (int index = 0; index < job.parallel; ++index) engine_.submit(make_request(job, index));
    Run run;
    std::map<RequestId, std::vector<int32_t>> replies;
    const std::optional<ops::TierStatistics> before = engine_.device().tier_statistics();
    const std::optional<ops::StoreStatistics> stored = ops::total_statistics(engine_.device().expert_stores());
    const Stopwatch stopwatch;
    for (double step_start = 0; !engine_.idle();) {
      const StepResult& step = engine_.step();
      for (const Event& event : step.events) {
        if (!event.token) fail("{}", event.error);
        if (job.generate > 0) replies[event.request].push_back(*event.token);
      }
      const bool decodes = step.path == ops::Path::decode;
      const double now = stopwatch.seconds();
      Phase& phase = decodes ? run.decode : run.prompt;
      phase.steps += 1;
      phase.tokens += decodes ? std::ssize(step.events) : step.rows;
      phase.sequences += step.sequences;
      phase.guesses += decodes ? step.rows - step.sequences : 0;
      phase.seconds += now - step_start;
      step_start = now;
    }
    if (before) count_tiers(*before, engine_.device().tier_statistics().value(), run);
    if (stored) count_disk(*stored, ops::total_statistics(engine_.device().expert_stores()).value(), run);
    if (!replies.empty()) run.tokens = replies.begin()->second;
    run.checksum = checksum(replies);
    return run;
  }

  /// Prompt steps of one length need to be warmed only once.
  void warm_up(Job job) {
    status_.show("Warming up");
    const int rows = std::min(job.prompt, engine_.capacity().rows);
    if (rows > std::max(warm_rows_, kShortPrompt)) run({.prompt = rows});
    warm_rows_ = std::max(warm_rows_, rows);
    job.prompt = std::min(rows, kShortPrompt);
    const bool drafts = job.draft_window != 1 && checkpoint_.weights().draft;
    job.generate = std::min(job.generate, drafts ? kDraftWarmUpTokens : kWarmUpTokens);
    run(job);
  }

  Run median_run(const Job& job) {
    std::vector<Run> runs;
    for (int index = 0; index < arguments_.bench.runs; ++index) {
      status_.show(fmt::format("Run {} of {}", index + 1, arguments_.bench.runs));
      runs.push_back(run(job));
      if (runs.back().checksum != runs.front().checksum) warn("two runs of one job gave different tokens");
    }
    const auto median = [&](Phase Run::*phase) {
      std::ranges::sort(runs, {}, [&](const Run& run) { return (run.*phase).rate(); });
      return runs[(runs.size() - 1) / 2].*phase;
    };
    return {median(&Run::prompt), median(&Run::decode), runs.front().tokens, runs.front().checksum};
  }

  Engine& engine_;
  const model::Checkpoint& checkpoint_;
  const Arguments& arguments_;
  StatusLine status_;
  int warm_rows_ = 0;
};

/// One engine serves every job.
EngineOptions options_for(const Arguments& arguments) {
  EngineOptions options = arguments.engine;
  options.parallel = std::ranges::max(arguments.bench.parallel);
  options.job_tokens = std::ranges::max(arguments.bench.prompts) + arguments.bench.generate;
  options.pool_tokens = options.parallel * (options.job_tokens + 2 * int64_t{ops::kPageTokens});
  options.reply_share = 0;
  const auto is_off = [](int window) { return window == 1; };
  options.draft_window = std::ranges::all_of(arguments.bench.draft_windows, is_off) ? 1 : kAutoWindow;
  // A reply to nonsense tends to repeat itself, which would flatter suffix drafts. A later key overrides this one.
  options.policy.insert(0, "suffix=off,");
  return options;
}

std::vector<Result> measure_all(Engine& engine, const model::Checkpoint& checkpoint, const Arguments& arguments) {
  Bench bench(engine, checkpoint, arguments);
  std::vector<Result> results;
  for (const int prompt : arguments.bench.prompts) {
    for (const int parallel : arguments.bench.parallel) {
      for (const int window : arguments.bench.draft_windows) {
        results.push_back(bench.measure({prompt, arguments.bench.generate, parallel, window}));
      }
    }
  }
  return results;
}

int64_t peak_resident_bytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} * 1024;
}

}  // namespace
}  // namespace bench

void run_bench(const Arguments& arguments) {
  const EngineOptions options = bench::options_for(arguments);
  const std::filesystem::path path = locate_model(arguments.model, options);
  const Stopwatch loading;
  const model::Checkpoint checkpoint(path, draft_head_of(options));
  const int context = choose_context(options, checkpoint.config().context);
  if (options.job_tokens > context) {
    fail("{} tokens of prompt and {} of reply are more than the context of {}",
         options.job_tokens - arguments.bench.generate, arguments.bench.generate, context);
  }
  std::unique_ptr<Engine> engine = load_engine(checkpoint, options);
  ops::Observable& device = engine->device();

  bench::Setup setup;
  setup.load_seconds = loading.seconds();
  const std::vector<bench::Result> results = bench::measure_all(*engine, checkpoint, arguments);
  setup.device = device.description();
  setup.has_draft_head = checkpoint.weights().draft.has_value();
  setup.capacity = engine->capacity();
  setup.tiers = device.tier_statistics();
  setup.vram_bytes = engine->vram_bytes();
  setup.ram_bytes = bench::peak_resident_bytes();
  setup.bandwidth = device.measure_bandwidth();
  setup.kv = device.kv_traffic();
  setup.store = ops::total_statistics(device.expert_stores());
  if (setup.store) setup.disk_bandwidth = device.expert_stores().front()->measure_disk();
  engine.reset();  // its threads would disturb the next measurement
  if (setup.tiers) setup.host_bandwidth = measure_host_bandwidth(options);
  arguments.json ? print_json(setup, results) : print_table(setup, results);
}

}  // namespace terrace::cli
