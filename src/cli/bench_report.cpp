#include "cli/bench_report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/terminal.h"
#include "engine/options.h"

namespace terrace::cli::bench {
namespace {

using Json = nlohmann::ordered_json;

std::optional<double> ratio(int64_t part, int64_t whole) {
  if (whole == 0) return std::nullopt;
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::optional<double> decode_limit_share(const Setup& setup, const Result& result) {
  const Phase& decode = result.run.decode;
  if (setup.bandwidth == 0 || decode.steps == 0) return std::nullopt;
  double floor = result.step_bytes / setup.bandwidth;
  if (setup.tiers) floor += result.missed_step_bytes() / (setup.host_bandwidth + setup.tiers->link_rate);
  if (setup.store) floor += decode.per_step(decode.disk.missed_bytes) / setup.disk_bandwidth;
  return floor * static_cast<double>(decode.steps) / decode.seconds;
}

/// The share of a phase's time that the disk would need for its misses, if nothing else took any.
double disk_limit_share(const Setup& setup, const Phase& phase) {
  return phase.steps > 0 ? static_cast<double>(phase.disk.missed_bytes) / setup.disk_bandwidth / phase.seconds : 0;
}

Json json_of_disk(const Setup& setup, const Phase& phase) {
  return {{"step_hits", phase.per_step(phase.disk.hits)},
          {"step_misses", phase.per_step(phase.disk.misses)},
          {"step_early_misses", phase.per_step(phase.disk.early_misses)},
          {"missed_bytes", phase.disk.missed_bytes},
          {"read_bytes", phase.disk.read_bytes},
          {"waiting_s", phase.disk.waiting_seconds},
          {"disk_limit_share", disk_limit_share(setup, phase)}};
}

std::optional<double> expert_hit_rate(const Setup& setup, const Result& result) {
  if (!setup.tiers) return setup.vram_bytes > 0 ? 1 : 0;
  const ops::TierStatistics& counts = result.run.decode.tiers;
  return ratio(counts.hits, counts.hits + counts.on_host + counts.over_link);
}

/// A sequence gains one token in a step, and one more for each guess that stands.
std::optional<double> acceptance(const Phase& decode) {
  return ratio(decode.tokens - decode.sequences, decode.guesses);
}

std::string draft_name(int window) {
  return window == kAutoWindow ? "auto" : window == 1 ? "off" : std::to_string(window);
}
std::string checksum_of(const Run& run) { return fmt::format("{:08x}", run.checksum); }
const char* path_name(ops::Path path) { return path == ops::Path::prompt ? "prompt" : "decode"; }

Json json_of(const Setup& setup, const Result& result) {
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  const Phase& decode = result.run.decode;
  Json json{{"device", setup.device},
            {"prompt", result.job.prompt},
            {"generate", result.job.generate},
            {"parallel", result.job.parallel},
            {"draft", draft_name(result.job.draft_window)},
            {"draft_head", setup.has_draft_head},
            {"context", setup.capacity.context},
            {"prefill", setup.capacity.rows},
            {"prompt_tok_s", result.run.prompt.rate()},
            {"decode_tok_s", decode.rate()},
            {"decode_limit_share", or_null(decode_limit_share(setup, result))},
            {"decode_step_bytes", static_cast<int64_t>(result.step_bytes)},
            {"bandwidth_bytes_s", setup.bandwidth},
            {"expert_hit_rate", or_null(expert_hit_rate(setup, result))},
            {"tokens_per_step", decode.per_step(decode.tokens)},
            {"guesses_per_step", decode.per_step(decode.guesses)},
            {"acceptance", or_null(acceptance(decode))},
            {"vram_bytes", setup.vram_bytes},
            {"ram_bytes", setup.ram_bytes},
            {"load_s", setup.load_seconds},
            {"checksum", checksum_of(result.run)},
            {"tokens", result.run.tokens}};
  if (const auto& tiers = setup.tiers) {
    json["expert_cache"] = {{"slots", tiers->slots},
                            {"lent_slots", tiers->lent_slots},
                            {"experts", tiers->experts},
                            {"step_misses_on_host", decode.per_step(decode.tiers.on_host)},
                            {"step_misses_over_link", decode.per_step(decode.tiers.over_link)},
                            {"step_missed_bytes", result.missed_step_bytes()},
                            {"step_guesses_carried", decode.per_step(std::llround(decode.tiers.carried))},
                            {"step_misses_carried", decode.per_step(std::llround(decode.tiers.carried_misses))},
                            {"host_busy_s", decode.tiers.host_seconds},
                            {"gpu_busy_s", decode.tiers.device_seconds},
                            {"gpu_waiting_s", decode.tiers.waiting_seconds},
                            {"policy_s", decode.tiers.policy_seconds},
                            {"copied_bytes", decode.tiers.copied_bytes},
                            {"written_back_bytes", decode.tiers.written_back_bytes},
                            {"spare_shortages", decode.tiers.spare_shortages},
                            {"rescued_bytes", result.run.prompt.tiers.rescued_bytes},
                            {"prompt_streamed_bytes", result.run.prompt.tiers.streamed_bytes},
                            {"host_bandwidth_bytes_s", setup.host_bandwidth},
                            {"host_experts_bytes_s", tiers->host_rate},
                            {"link_bandwidth_bytes_s", tiers->link_rate},
                            {"pcie_frac", tiers->link_share},
                            {"pinning", tiers->pinning}};
  }
  if (const auto [wanted, found, fetched] = setup.kv; wanted > 0) {
    json["kv_blocks"] = {{"wanted", wanted}, {"found", found}, {"fetched", fetched}};
  }
  if (const auto& store = setup.store) {
    json["expert_store"] = {{"slots", store->slots},
                            {"experts", store->experts},
                            {"method", store->method},
                            {"disk_bandwidth_bytes_s", setup.disk_bandwidth},
                            {"prompt", json_of_disk(setup, result.run.prompt)},
                            {"decode", json_of_disk(setup, decode)},
                            {"guesses", decode.disk_guesses},
                            {"right_guesses", decode.right_disk_guesses}};
  }
  for (const ops::StageTime& stage : result.stages) {
    json["stages"].push_back({{"path", path_name(stage.path)},
                              {"name", stage.name},
                              {"calls", stage.calls},
                              {"bytes", stage.bytes},
                              {"seconds", stage.seconds}});
  }
  return json;
}

void print_stages(std::vector<ops::StageTime> stages, ops::Path path, const Phase& phase) {
  std::erase_if(stages, [&](const ops::StageTime& stage) { return stage.path != path || stage.calls == 0; });
  if (stages.empty() || phase.steps == 0) return;
  std::ranges::sort(stages, std::greater{}, &ops::StageTime::seconds);
  ops::StageTime total{.path = path, .name = "total"};
  for (const ops::StageTime& stage : stages) {
    total.calls += stage.calls;
    total.bytes += stage.bytes;
    total.seconds += stage.seconds;
  }
  stages.push_back(total);

  print(fmt::format("\n{:32} {:>8} {:>11} {:>9} {:>7} {:>9} {:>8}\n", fmt::format("per {} step", path_name(path)),
                    "calls", "us", "us/call", "share", "MB", "GB/s"));
  const auto steps = static_cast<double>(phase.steps);
  for (const ops::StageTime& stage : stages) {
    const auto calls = static_cast<double>(stage.calls);
    const auto bytes = static_cast<double>(stage.bytes);
    print(fmt::format("{:32} {:8.1f} {:11.1f} {:9.1f} {:6.1f}% {:9.1f} {:8.0f}\n", stage.name, calls / steps,
                      1e6 * stage.seconds / steps, 1e6 * stage.seconds / calls, 100 * stage.seconds / total.seconds,
                      bytes / steps / 1e6, bytes / stage.seconds / 1e9));
  }
}

void print_disk(const Setup& setup, const Phase& phase) {
  if (!setup.store) return;
  print(fmt::format("disk    {:.1f} of the {:.1f} experts that a step asks of RAM, at {:.0f}% of the disk's speed\n",
                    phase.per_step(phase.disk.misses), phase.per_step(phase.disk.hits + phase.disk.misses),
                    100 * disk_limit_share(setup, phase)));
}

void print_decode(const Setup& setup, const Result& result) {
  const Job& job = result.job;
  const Phase& decode = result.run.decode;
  print(fmt::format("decode  {:.1f} tok/s ({} x {} tokens, {:.3f} ms a step)\n", decode.rate(), job.parallel,
                    job.generate, 1e3 * decode.seconds / static_cast<double>(decode.steps)));
  std::string drafts = draft_name(job.draft_window);
  if (const std::optional<double> share = acceptance(decode)) {
    drafts += fmt::format(": {:.2f} tokens a step; of its {:.2f} guesses, {:.0f}% stand",
                          decode.per_step(decode.tokens), decode.per_step(decode.guesses), 100 * *share);
  } else if (job.draft_window != 1 && !setup.has_draft_head) {
    drafts += ", with no draft head";
  }
  print(fmt::format("drafts  {}\n", drafts));
  if (const std::optional<double> share = decode_limit_share(setup, result)) {
    std::string floor = fmt::format("{:.3f} GB a step at {:.0f} GB/s", result.step_bytes / 1e9, setup.bandwidth / 1e9);
    if (setup.tiers) {
      floor += fmt::format(", and {:.3f} GB of misses at {:.0f} + {:.0f} GB/s", result.missed_step_bytes() / 1e9,
                           setup.host_bandwidth / 1e9, setup.tiers->link_rate / 1e9);
    }
    if (setup.store) {
      floor += fmt::format(", and {:.3f} GB from disk at {:.2f} GB/s", decode.per_step(decode.disk.missed_bytes) / 1e9,
                           setup.disk_bandwidth / 1e9);
    }
    print(fmt::format("limit   decoding reaches {:.0f}% of it ({})\n", 100 * *share, floor));
  }
  if (const std::optional<double> rate = expert_hit_rate(setup, result); rate && setup.tiers) {
    print(fmt::format("hits    {:.1f}%; of a step's misses, {:.1f} run on the CPU and {:.1f} cross the link\n",
                      100 * *rate, decode.per_step(decode.tiers.on_host), decode.per_step(decode.tiers.over_link)));
  }
  print_disk(setup, decode);
}

void print_tokens(const Run& run) {
  constexpr size_t kShown = 8;
  std::string line = "tokens ";
  for (size_t i = 0; i < std::min(run.tokens.size(), kShown); ++i) line += fmt::format(" {}", run.tokens[i]);
  if (run.tokens.size() > kShown) line += fmt::format(" ... {}", run.tokens.back());
  print(fmt::format("{} (checksum {})\n", line, checksum_of(run)));
}

}  // namespace

void print_json(const Setup& setup, std::span<const Result> results) {
  for (const Result& result : results) print(json_of(setup, result).dump() + "\n");
}

void print_table(const Setup& setup, std::span<const Result> results) {
  print(fmt::format("device  {}\n", setup.device));
  print(fmt::format("load    {:.2f} s\n", setup.load_seconds));
  print(
      fmt::format("memory  {} of RAM, {} on the GPU\n", format_bytes(setup.ram_bytes), format_bytes(setup.vram_bytes)));
  if (const auto& tiers = setup.tiers) {
    print(fmt::format("cache   {} of {} experts; {}\n", tiers->slots, tiers->experts, tiers->pinning));
  }
  if (const auto& store = setup.store) {
    print(fmt::format("store   {} of {} experts; {}, {:.2f} GB/s\n", store->slots, store->experts, store->method,
                      setup.disk_bandwidth / 1e9));
  }
  for (const Result& result : results) {
    const Run& run = result.run;
    if (results.size() > 1) print("\n");
    print(fmt::format("prompt  {:.1f} tok/s ({} x {} tokens)\n", run.prompt.rate(), result.job.parallel,
                      result.job.prompt));
    print_disk(setup, run.prompt);
    if (run.decode.steps > 0) print_decode(setup, result);
    if (!run.tokens.empty()) print_tokens(run);
    print_stages(result.stages, ops::Path::prompt, run.prompt);
    print_stages(result.stages, ops::Path::decode, run.decode);
  }
}

}  // namespace terrace::cli::bench
