#include "library/startup.h"

#include <fmt/ranges.h>

#include <cstdlib>

#include "backend/gpu/open.h"
#include "base/error.h"
#include "contract/first_start.h"
#include "engine/devices.h"
#include "engine/policy.h"
#include "engine/survey.h"
#include "format/gguf.h"
#include "format/hub.h"
#include "terrace/common.h"

namespace terrace {

/// Written by cmake/KernelHash.cmake.
extern const char kKernelHash[];

std::string this_build() { return fmt::format("{}, kernels {}", version(), kKernelHash); }

std::filesystem::path cache_folder() {
  // The XDG rules ignore a relative path.
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "terrace"}, {"HOME", ".cache/terrace"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value == '/') return std::filesystem::path(value) / below;
  }
  return {};
}

std::string model_name(const std::string& model) {
  if (is_hub_name(model)) return model.substr(model.find(':') + 1);
  std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return (path.extension() == ".gguf" ? path.stem() : path.filename()).string();
}

TextAssets load_text_assets(const std::filesystem::path& model) {
  return std::filesystem::is_directory(model) ? read_text_assets(model) : read_text_assets(Gguf(model));
}

Sampling chat_sampling(const SamplingDefaults& model) {
  return {.repeat_penalty = model.repeat_penalty.value_or(1),
          .presence_penalty = model.presence_penalty.value_or(0),
          .temperature = model.temperature.value_or(0.6F),
          .top_k = model.top_k.value_or(40),
          .top_p = model.top_p.value_or(0.95F),
          .min_p = model.min_p.value_or(0)};
}

EngineOptions with_working_kernels(EngineOptions options, bool pages_in_ram) {
  options.device = resolve_device(options.device);
  for (const std::string& device : device_list(options.device)) {
    if (!is_gpu(device) || device.starts_with("sim:")) continue;
    const auto verdicts = options.history_folder.empty() ? "" : options.history_folder / "selftest.json";
    // A key that comes again overrides itself, so the keys that work are simply appended.
    const std::string working =
        contract::working_policy({device, verdicts, this_build(), options.warn},
                                 parse_engine_policy(options.policy).gpu, {options.kv, pages_in_ram});
    if (!options.policy.empty() && !options.policy.ends_with(',')) options.policy += ',';
    options.policy += working;
  }
  return options;
}

tune::TableKey table_key(std::string_view device, const EngineOptions& options) {
  const gpu::Chip chip = gpu::chip_of(device);
  return {chip.name, chip.libraries, this_build(), parse_engine_policy(options.policy).gpu};
}

EngineOptions with_tuning(EngineOptions options) {
  if (options.history_folder.empty() || !parse_engine_policy(options.policy).uses_table) return options;
  options.tuning_for = [options](std::string_view device) -> std::shared_ptr<gpu::Tuning> {
    const std::filesystem::path path = tune::table_path(options.history_folder, std::string(device));
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return nullptr;
    const tune::TableKey key = table_key(device, options);
    try {
      return std::make_shared<gpu::Tuning>(tune::read_table(path, key));
    } catch (const Error& error) {
      options.warn(fmt::format("{}, so it is ignored; `terrace tune` makes a new one", error.what()));
      return nullptr;
    }
  };
  return options;
}

EngineOptions ready_for_engine(const model::Checkpoint& checkpoint, EngineOptions options) {
  const auto [devices, inputs] = survey(checkpoint, options);
  if (options.device == "auto") options.device = fmt::to_string(fmt::join(devices, ","));
  return with_tuning(with_working_kernels(std::move(options), moves_pages_to_ram(inputs)));
}

}  // namespace terrace
