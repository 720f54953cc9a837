#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/lineup.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "engine/survey.h"

namespace terrace::cli {
namespace {

struct Report {
  std::vector<std::string> devices;
  MemoryPlan plan;
  model::Footprint weights;
  std::vector<int64_t> dense_bytes;  ///< by card
  int largest_context = 0;
  std::string draft_head;  ///< its file, if there is one
  const Lineup& lineup;

  std::string device() const { return fmt::to_string(fmt::join(devices, ",")); }
  /// Pages are in RAM only if that leaves the cards less to hold.
  int resident_tokens() const {
    return plan.capacity.resident_tokens < pool_tokens() ? plan.capacity.resident_tokens : 0;
  }
  int64_t pool_tokens() const { return int64_t{plan.capacity.pages} * ops::kPageTokens; }
};

nlohmann::ordered_json describe_cards(const Report& report) {
  nlohmann::ordered_json cards = nlohmann::ordered_json::array();
  for (size_t i = 0; const auto& [layers, vram] : report.plan.cards) {
    cards.push_back({{"device", report.devices[i++]},
                     {"layers", layers.count()},
                     {"expert_cache_bytes", vram.cached ? vram.expert_bytes : 0},
                     {"vram_bytes", vram.total()},
                     {"vram_limit_bytes", vram.limit_bytes},
                     {"vram_least_bytes", vram.least_bytes},
                     {"vram_resident_bytes", vram.resident_bytes}});
  }
  return cards;
}

void print_json(const Report& report) {
  const auto& [capacity, chunk, vram, ram, cards] = report.plan;
  nlohmann::ordered_json encoders = nlohmann::ordered_json::array();
  for (size_t i = 0; const Lineup::Member& member : report.lineup.encoders) {
    const EncoderPlan& plan = report.lineup.plans.each[i++];
    encoders.push_back({{"name", member.name},
                        {"purpose", name_of(member.checkpoint->config().purpose)},
                        {"context", plan.capacity.context},
                        {"vram_bytes", plan.needs.vram_bytes},
                        {"ram_bytes", plan.needs.ram_bytes}});
  }
  int64_t cache_bytes = 0;
  for (const MemoryPlan::Part& card : cards) cache_bytes += card.vram.cached ? card.vram.expert_bytes : 0;
  const nlohmann::ordered_json json{{"device", report.device()},
                                    {"context", capacity.context},
                                    {"largest_context", report.largest_context},
                                    {"prefill", chunk},
                                    {"parallel", capacity.sequences},
                                    {"pool_tokens", report.pool_tokens()},
                                    {"draft_head", !report.draft_head.empty()},
                                    {"kv", capacity.kv == ops::KvType::int8 ? "int8" : "f16"},
                                    {"kv_resident", report.resident_tokens()},
                                    {"expert_bytes", report.weights.experts},
                                    {"expert_cache_bytes", cache_bytes},
                                    {"vram_bytes", vram.total()},
                                    {"vram_limit_bytes", vram.limit_bytes},
                                    {"vram_least_bytes", vram.least_bytes},
                                    {"vram_resident_bytes", vram.resident_bytes},
                                    {"ram_bytes", ram.total()},
                                    {"ram_prefix_cache_bytes", ram.prefix_bytes},
                                    {"ram_store_bytes", ram.store_bytes},
                                    {"ram_limit_bytes", ram.limit_bytes},
                                    {"ram_holds_weights", ram.holds_weights},
                                    {"cards", describe_cards(report)},
                                    {"encoders", encoders}};
  print(json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void print_line(std::string_view name, int64_t bytes, std::string_view remark = {}) {
  print(fmt::format("{:28}{:>11}{}{}\n", name, format_bytes(bytes), remark.empty() ? "" : "  ", remark));
}

void print_encoders(const Lineup& lineup, int64_t EngineOptions::Reserve::*bytes) {
  for (size_t i = 0; const Lineup::Member& member : lineup.encoders) {
    const EncoderPlan& plan = lineup.plans.each[i++];
    print_line(fmt::format("  {}", name_of(member.checkpoint->config().purpose)), plan.needs.*bytes,
               fmt::format("{}, for inputs of {} tokens", harmless_line(member.name), plan.capacity.context));
  }
}

void print_card(const Report& report, size_t card) {
  const auto& [layers, vram] = report.plan.cards[card];
  const Lineup& lineup = report.lineup;
  const std::string limit = "of " + format_bytes(vram.limit_bytes);
  if (report.plan.cards.size() == 1) {
    print_line("GPU memory", vram.total(), limit);
  } else {
    print_line(report.devices[card], vram.total(),
               fmt::format("{}, for layers {} to {}", limit, layers.first + 1, layers.end));
  }
  print_line("  driver", vram.driver_bytes);
  if (card == 0) print_encoders(lineup, &EngineOptions::Reserve::vram_bytes);
  if (!lineup.chat) return;
  const int64_t dense = report.dense_bytes[card];
  print_line("  dense weights", dense);
  print_line("  context and buffers", vram.fixed_bytes - dense - (card == 0 ? lineup.plans.reserve().vram_bytes : 0));
  if (vram.cached) {
    print_line("  expert cache", vram.expert_bytes,
               fmt::format("{}% of the experts; all are resident from {}",
                           100 * vram.expert_bytes / vram.all_expert_bytes(), format_bytes(vram.resident_bytes)));
  } else if (vram.expert_bytes > 0) {
    print_line("  experts", vram.expert_bytes, "all resident");
  }
}

void print_table(const Report& report) {
  const auto& [capacity, chunk, vram, ram, cards] = report.plan;
  print(fmt::format("device   {}\n", report.device()));
  const Lineup& lineup = report.lineup;
  if (lineup.chat) {
    print(fmt::format("context  {} x {} tokens; the largest that fits is {}\n", capacity.sequences, capacity.context,
                      report.largest_context));
  }
  if (capacity.sequences > 1) print(fmt::format("pool     {} tokens for all requests\n", report.pool_tokens()));
  if (report.resident_tokens() > 0) {
    print(fmt::format("kv       in RAM, with {} tokens on the GPU\n", report.resident_tokens()));
  }
  if (!report.draft_head.empty()) print(fmt::format("drafts   {}\n", harmless_line(report.draft_head)));
  print(fmt::format("prefill  {} tokens a step\n\n", chunk));
  for (size_t card = 0; card < cards.size(); ++card) print_card(report, card);
  print_line("RAM", ram.total(), "of " + format_bytes(ram.limit_bytes));
  print_encoders(lineup, &EngineOptions::Reserve::ram_bytes);
  if (!lineup.chat) return print_line("  program", ram.total() - lineup.plans.reserve().ram_bytes);
  print_line(vram.total() > 0 ? "  program and buffers" : "  program, context, buffers",
             ram.working_bytes - vram.host_bytes - lineup.plans.reserve().ram_bytes);
  if (vram.host_bytes > 0)
    print_line("  pinned for the GPU", vram.host_bytes, "keys and values, or rows between cards");
  print_line("  prefix cache", ram.prefix_bytes, "at most");
  const bool is_paged = !ram.holds_weights && ram.store_bytes == 0;
  print_line("  weights", ram.weight_bytes, is_paged ? "too many to keep, so steps will wait for the disk" : "");
  if (ram.store_bytes == 0) return;
  const int64_t percent = std::min<int64_t>(100 * ram.store_bytes / report.weights.experts, 100);
  print_line("  expert store", ram.store_bytes, fmt::format("{}% of the experts; others are read from disk", percent));
}

Report report_on_encoders(const Lineup& lineup) {
  const EncoderPlan& first = lineup.plans.each.front();
  MemoryPlan plan = lineup.plans.whole;
  plan.capacity.context = first.capacity.context;
  plan.chunk = first.chunk;
  return {{first.device}, plan, {}, {}, plan.capacity.context, "", lineup};
}

Report report_on_chat(const std::filesystem::path& path, const Lineup& lineup) {
  EngineOptions options = lineup.chat_options;
  options.prefix_cache = true;
  const model::Checkpoint checkpoint(path, draft_head_of(options));
  for (const std::string& reason : checkpoint.ignored_draft_heads()) warn(reason);
  const auto [devices, inputs] = survey(checkpoint, options);
  const MemoryPlan plan = make_plan(inputs);
  const int most = std::min(checkpoint.config().context, kMaxContext);
  std::vector<int64_t> dense_bytes;
  for (const auto& [layers, vram] : plan.cards) {
    dense_bytes.push_back(model::footprint(checkpoint.weights(), layers.first, layers.end).dense);
  }
  return {devices,
          plan,
          model::footprint(checkpoint.weights()),
          dense_bytes,
          std::max(plan.capacity.context, largest_context(inputs, most)),
          checkpoint.draft_path().filename(),
          lineup};
}

}  // namespace

void run_plan(const Arguments& arguments) {
  const Lineup lineup = plan_lineup(arguments);
  const Report report = lineup.chat ? report_on_chat(*lineup.chat, lineup) : report_on_encoders(lineup);
  arguments.json ? print_json(report) : print_table(report);
}

}  // namespace terrace::cli
