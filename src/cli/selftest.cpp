#include "contract/selftest.h"

#include <fmt/ranges.h>

#include <set>

#include "base/error.h"
#include "base/thread_pool.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "engine/devices.h"
#include "engine/policy.h"

namespace terrace::cli {
namespace {

/// Prints a report, and returns whether the device passed.
bool check_one_device(const std::string& device, const Arguments& arguments) {
  const EngineOptions& options = arguments.engine;
  const int threads = options.threads > 0 ? options.threads : ThreadPool::default_threads();
  const contract::Target target = contract::make_target(device, parse_engine_policy(options.policy).gpu, threads);
  // The heading comes first, so that a report cut short by a hang or a crash still says where it ran.
  print(fmt::format("terrace {} selftest, {} form\nDevice: {}\nPolicy: {}\n\n", TERRACE_VERSION,
                    arguments.selftest.form, harmless_line(target.description()),
                    options.policy.empty() ? "default" : options.policy));

  const Stopwatch running;
  StatusLine status;
  const contract::Report report = contract::selftest(
      target, {contract::parse_form(arguments.selftest.form), arguments.selftest.filter,
               [&](std::string_view name, int done, int total) { status.show_bar(name, done, total); }});
  status.clear();
  print(contract::describe(report));
  print(fmt::format("{} in {:.2f} s\n", report.faults.empty() ? "Passed" : "Failed", running.seconds()));
  return report.faults.empty();
}

}  // namespace

void run_selftest(const Arguments& arguments) {
  std::set<std::string> checked;
  std::vector<std::string> faulty;
  for (const std::string& device : device_list(resolve_device(arguments.engine.device))) {
    if (!checked.insert(device).second) continue;
    if (checked.size() > 1) print("\n");
    if (!check_one_device(device, arguments)) faulty.push_back(device);
  }
  if (!faulty.empty()) fail("the kernel contract is not kept on {}", fmt::join(faulty, " and "));
}

}  // namespace terrace::cli
