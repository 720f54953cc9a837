#include "library/common.h"

#include "base/error.h"
#include "format/hub.h"
#include "library/startup.h"

namespace terrace {

std::string_view v1::version() { return TERRACE_VERSION; }

EngineOptions library::engine_options(const LoadOptions& options) {
  for (const std::optional<int64_t>& bytes : {options.vram_bytes, options.ram_bytes}) {
    if (bytes && *bytes < 1) fail("a memory budget is {} bytes, but must be positive", *bytes);
  }
  EngineOptions engine;
  engine.device = options.device;
  engine.policy = options.policy;
  engine.threads = options.threads;
  engine.context = options.context;
  engine.budgets = {.vram = options.vram_bytes, .ram = options.ram_bytes};
  engine.history_folder = cache_folder();
  if (options.on_loading) engine.loading = options.on_loading;
  if (options.on_warning) engine.warn = options.on_warning;
  validate(engine);
  return engine;
}

std::filesystem::path library::locate(const std::string& name, const LoadOptions& options) {
  if (!is_hub_name(name)) return name;
  return fetch_model(name, HubOptions::from_environment(), [&](const DownloadProgress& progress) {
    if (options.on_download) options.on_download(progress.file, progress.done, progress.total);
  });
}

}  // namespace terrace
