#include <bit>

#include "backend/gpu/open.h"
#include "base/error.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "contract/selftest.h"
#include "engine/devices.h"
#include "tune/bench.h"
#include "tune/table.h"

namespace terrace::cli {
namespace {

/// Sites know a prompt step's rows only to a power of two.
std::vector<int> usual_prompt_rows(int chunk) {
  constexpr int kLeastRows = 64;
  std::vector<int> rows{chunk};
  while (rows.back() > kLeastRows) rows.push_back(static_cast<int>(std::bit_ceil<unsigned>(rows.back()) / 2));
  return rows;
}

void print_rejections(const std::vector<std::string>& rejections) {
  for (const std::string& line : rejections) print(fmt::format("Rejected {}\n", harmless_line(line)));
}

void measure(const Arguments& arguments, EngineOptions options, const std::shared_ptr<gpu::Tuning>& tuning) {
  options.tuning_for = [&](std::string_view /*device*/) { return tuning; };
  const model::Checkpoint checkpoint(locate_model(arguments.model, arguments.engine), draft_head_of(options));
  tune::Bench bench(checkpoint, options);
  std::vector<std::pair<std::string, tune::Step>> steps;
  const auto add = [&](ops::Path path, std::string_view name, const std::vector<int>& counts) {
    for (const int rows : counts) {
      if (rows > 0) steps.emplace_back(fmt::format("{} {}", name, rows), bench.step(path, rows));
    }
  };
  add(ops::Path::decode, "decode", arguments.tune.decode_rows);
  const std::vector<int>& prompt_rows = arguments.tune.prompt_rows;
  add(ops::Path::prompt, "prompt", prompt_rows.empty() ? usual_prompt_rows(bench.chunk()) : prompt_rows);

  print(fmt::format("Device: {}\n\n{:<14}{:>6}{:>12}{:>9}{:>12}{:>12}\n", harmless_line(bench.description()),
                    "Step, rows", "Sites", "Candidates", "Changed", "Before, ms", "After, ms"));
  tune::Search search(*tuning);
  for (const auto& [name, step] : steps) {
    const tune::Findings found = search.tune(step);
    print(fmt::format("{:<14}{:>6}{:>12}{:>9}{:>12.3f}{:>12.3f}\n", name, found.sites, found.candidates,
                      found.changed_sites, 1e3 * found.seconds_before, 1e3 * found.seconds_after));
    print_rejections(found.rejections);
  }
}

}  // namespace

void run_tune(const Arguments& arguments) {
  EngineOptions options = with_tuning(with_working_kernels(arguments.engine));
  options.device = device_list(options.device).front();  // by which name the table is looked up
  if (!is_gpu(options.device)) fail("only a GPU has launches to tune, and the device is {}", options.device);
  if (options.history_folder.empty()) fail("there is no folder for the table; set HOME or XDG_CACHE_HOME");
  options.draft_window = 1;
  std::shared_ptr<gpu::Tuning> tuning = options.tuning_for(options.device);
  if (!tuning) tuning = std::make_shared<gpu::Tuning>();

  // The model has left the card by the time that the contract needs room on it.
  const Stopwatch running;
  measure(arguments, options, tuning);
  const tune::TableKey key = table_key(options.device, options);
  print_rejections(tune::drop_faulty_ways(*tuning, [&](const std::shared_ptr<gpu::Tuning>& tried) {
    gpu::Policy policy = gpu::parse_policy(key.policy);
    policy.tuning = tried;
    return contract::first_fault(contract::make_gpu_target(options.device, policy));
  }));

  const std::filesystem::path path = tune::table_path(options.history_folder, options.device);
  tune::write_table(path, key, *tuning);
  const size_t choices = tuning->chosen().size();
  print(fmt::format("\nWrote {} choice{} to {} after {:.0f} s\n", choices, choices == 1 ? "" : "s",
                    harmless_line(path.string()), running.seconds()));
}

}  // namespace terrace::cli
