#include "cli/selftest.h"

#include "base/error.h"
#include "base/thread_pool.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "contract/first_start.h"
#include "contract/selftest.h"
#include "engine/devices.h"
#include "engine/policy.h"

namespace terrace::cli {

namespace fs = std::filesystem;

std::string this_build() {
  const fs::path program = "/proc/self/exe";
  std::error_code ignored;
  return fmt::format("{}, {} bytes, written at {}", TERRACE_VERSION, fs::file_size(program, ignored),
                     fs::last_write_time(program, ignored).time_since_epoch().count());
}

EngineOptions with_working_kernels(EngineOptions options) {
  options.device = resolve_device(options.device);
  if (is_gpu(options.device) && !options.device.starts_with("sim:")) {
    const fs::path verdicts = options.history_folder.empty() ? fs::path() : options.history_folder / "selftest.json";
    // A key that comes again overrides itself, so the keys that work are simply appended.
    const std::string working = contract::working_policy({options.device, verdicts, this_build(), warn},
                                                         parse_engine_policy(options.policy).gpu);
    if (!options.policy.empty() && !options.policy.ends_with(',')) options.policy += ',';
    options.policy += working;
  }
  return options;
}

void run_selftest(const Arguments& arguments) {
  const EngineOptions& options = arguments.engine;
  const int threads = options.threads > 0 ? options.threads : ThreadPool::default_threads();
  const contract::Target target =
      contract::make_target(resolve_device(options.device), parse_engine_policy(options.policy).gpu, threads);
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
  if (!report.faults.empty()) fail("the device does not keep the kernel contract");
}

}  // namespace terrace::cli
