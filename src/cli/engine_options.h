#pragma once

// For arguments.cpp alone, so that CLI11 is compiled once.

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "base/ascii.h"
#include "base/error.h"
#include "engine/options.h"

namespace terrace::cli {

/// Without the range's own description, which crowds the help.
template <class Number>
CLI::Validator between(Number least, Number most) {
  return CLI::Range(least, most).description("");
}

/// Such as 12G, 11.5GiB or 800M, in powers of 1,024.
inline int64_t parse_size(std::string_view option, std::string_view text) {
  constexpr double kLargest = 0x1p60;
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string unit = lower_case({end, text.end()});
  double bytes = 0;
  for (int shift = 10; const std::string prefix : {"k", "m", "g", "t"}) {
    if (unit == prefix || unit == prefix + "b" || unit == prefix + "ib") bytes = std::ldexp(number, shift);
    shift += 10;
  }
  if (error != std::errc() || !(bytes >= 1 && bytes <= kLargest)) {
    fail("{} is '{}', but must be a size with its unit, such as 12G or 800M", option, text);
  }
  return static_cast<int64_t>(bytes);
}

inline void add_engine(CLI::App& app, EngineOptions& options, const std::string& context_help) {
  const auto add = [&](const std::string& names, auto& value, const std::string& help) {
    return app.add_option(names, value, help)->group("Engine");
  };
  add("--device", options.device,
      "auto (the default), cuda[:N], hip[:N], cpu[:SET], reference, sim:CHIP, or GPUs as A,B");
  add("--layer-split", options.layer_split, "With several GPUs, each one's share of the layers (default: balanced)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("N,...");
  add("-c,--ctx-size", options.context, context_help);
  add("-t,--threads", options.threads, "CPU threads (default: one a physical core)");
  const auto add_budget = [&](const std::string& name, std::optional<int64_t>& bytes, const std::string& help) {
    const auto set = [name, &bytes](const std::string& text) { bytes = parse_size(name, text); };
    app.add_option_function<std::string>(name, set, help)->group("Engine")->type_name("SIZE");
  };
  add_budget("--vram", options.budgets.vram, "The most GPU memory to use, such as 12G (default: what is free)");
  add_budget("--ram", options.budgets.ram, "The most RAM to use (default: what is free)");
  add("--pcie-frac", options.link_share, "Share of missed experts sent to the GPU, 0 to 1 (default: measured)");
  const auto set_kv = [&options](const std::string& name) {
    options.kv = name == "int8" ? ops::KvType::int8 : ops::KvType::f16;
  };
  app.add_option_function<std::string>("--kv", set_kv,
                                       "Keys and values as f16 (the default), or as int8, which is lossy")
      ->group("Engine")
      ->type_name("TYPE")
      ->check(CLI::IsMember({"f16", "int8"}).description(""));
  add("--kv-resident", options.kv_resident,
      "Tokens of them on the GPU, the rest in RAM; 0 for all (default: by the plan)");
  add("--prefill", options.prefill, "Prompt tokens read in one step");
  add("--policy", options.policy, "Choices of kernels and drafts, as key=value,...");
}

/// Turns the names of draft windows into their numbers.
inline std::string draft_window_number(std::string& text) {
  const bool is_size = text.size() == 1 && text[0] >= '1' && text[0] <= '0' + ops::kMaxWindow;
  if (text != "auto" && text != "off" && !is_size) {
    return fmt::format("must be auto, off or from 1 to {}, not '{}'", ops::kMaxWindow, text);
  }
  if (!is_size) text = std::to_string(text == "auto" ? kAutoWindow : 1);
  return "";
}

/// `windows` is one or a list.
CLI::Option* add_draft_window(CLI::App& app, auto& windows) {
  return app.add_option("--draft", windows, "auto (the default), off, or the rows of a step with guesses, up to 8")
      ->group("Engine")
      ->type_name("WINDOW")
      ->transform(CLI::Validator(draft_window_number, ""));
}

CLI::Option* add_drafts(CLI::App& app, EngineOptions& options, auto& windows) {
  app.add_option("--mtp", options.draft_head, "The draft head (default: the one in or beside the model)")
      ->group("Engine")
      ->type_name("FILE");
  return add_draft_window(app, windows);
}

/// For a command whose later prompts repeat earlier ones.
inline void add_prefix_cache(CLI::App& app, EngineOptions& options) {
  const auto set = [&options](const std::string& text) {
    options.budgets.prefix_ram = text == "0" ? 0 : parse_size("--cache-ram", text);
  };
  app.add_option_function<std::string>("--cache-ram", set, "RAM for past prompts (default: half the spare, up to 8G)")
      ->group("Engine")
      ->type_name("SIZE");
}

inline void add_pool(CLI::App& app, EngineOptions& options) {
  app.add_option("--kv-pool", options.pool_tokens, "Tokens of all running requests (default: by the memory left)")
      ->group("Engine");
}

}  // namespace terrace::cli
