#include "server/monitor.h"

#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "server/json.h"

namespace terrace::server {
namespace {

/// The number after `label` in a file of /proc; 0 if the kernel keeps none.
int64_t process_figure(const char* path, std::string_view label) {
  std::ifstream file(path);
  for (std::string word; file >> word && word != label;) {
  }
  int64_t figure = 0;
  file >> figure;
  return figure;
}

Json gpu_figures(const Footprint& footprint) {
  const VramPlan& plan = footprint.plan.vram;
  if (plan.limit_bytes == 0) return nullptr;
  return {{"bytes", footprint.vram_bytes}, {"limit_bytes", plan.limit_bytes}, {"expert_bytes", plan.expert_bytes}};
}

Json ram_figures(const RamPlan& plan, const EngineStatistics& engine) {
  return {{"bytes", 1024 * process_figure("/proc/self/status", "VmRSS:")},
          {"limit_bytes", plan.limit_bytes},
          {"weight_bytes", plan.weight_bytes},
          {"prefix_cache_bytes", engine.cache_ram_bytes}};
}

Json expert_cache_figures(const std::optional<ops::TierStatistics>& tiers) {
  if (!tiers) return nullptr;
  return {{"slots", tiers->slots},
          {"experts", tiers->experts},
          {"hits", tiers->hits},
          {"on_cpu", tiers->on_host},
          {"over_link", tiers->over_link}};
}

Json expert_store_figures(const std::optional<ops::StoreStatistics>& store) {
  if (!store) return nullptr;
  return {{"slots", store->slots},
          {"hits", store->decode.hits},
          {"misses", store->decode.misses},
          {"read_bytes", store->prompt.read_bytes + store->decode.read_bytes}};
}

Json kv_cache_figures(const Footprint& footprint) {
  if (footprint.plan.capacity.resident_tokens == 0) return nullptr;
  return {{"wanted", footprint.kv.wanted}, {"found", footprint.kv.found}, {"fetched", footprint.kv.fetched}};
}

char letter_of(ops::ExpertPlace place) {
  return place == ops::ExpertPlace::gpu ? 'g' : place == ops::ExpertPlace::ram ? 'r' : 'd';
}

}  // namespace

Reading read_figures(Generator& generator, int in_hand, int places, double uptime_seconds) {
  return [=, engine = generator.statistics(), footprint = generator.footprint()] {
    const Json requests{
        {"running", engine.running}, {"waiting", engine.waiting}, {"in_hand", in_hand}, {"limit", places}};
    const Json tokens{{"prompt", engine.prompt_tokens},
                      {"cached", engine.cached_tokens},
                      {"reply", engine.reply_tokens},
                      {"drafted", engine.drafted_tokens},
                      {"accepted", engine.accepted_tokens}};
    return to_text({{"seconds", uptime_seconds},
                    {"device", footprint.device},
                    {"device_failed", engine.device_failed},
                    {"requests", requests},
                    {"tokens", tokens},
                    {"busy_seconds", {{"prompt", engine.prompt_seconds}, {"decode", engine.decode_seconds}}},
                    {"pages", {{"busy", engine.busy_pages}, {"limit", engine.pages}}},
                    {"gpu", gpu_figures(footprint)},
                    {"ram", ram_figures(footprint.plan.ram, engine)},
                    {"disk", {{"read_bytes", process_figure("/proc/self/io", "read_bytes:")}}},
                    {"expert_cache", expert_cache_figures(footprint.tiers)},
                    {"expert_store", expert_store_figures(footprint.store)},
                    {"kv_cache", kv_cache_figures(footprint)}});
  };
}

Reading read_experts(Generator& generator) {
  return [census = generator.expert_census()] {
    std::vector<std::string> layers;
    for (const ops::LayerCensus& layer : census) {
      std::string places;
      for (const ops::ExpertPlace place : layer.places) places += letter_of(place);
      layers.push_back(fmt::format(R"({{"places":"{}","uses":[{}]}})", places, fmt::join(layer.uses, ",")));
    }
    return fmt::format(R"({{"layers":[{}]}})", fmt::join(layers, ","));
  };
}

}  // namespace terrace::server
