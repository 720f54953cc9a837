#include "engine/policy.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "backend/gpu/policy.h"
#include "base/settings.h"

namespace terrace {

void check_instruction_set(std::string_view name) {
  if (name != "portable" && name != "avx2" && name != "avxvnni" && name != "avx512") {
    fail("unknown instruction set '{}': expected portable, avx2, avxvnni or avx512", name);
  }
}

EnginePolicy parse_engine_policy(std::string_view text) {
  using Head = model::DraftHeadChoice;
  EnginePolicy policy;
  for (const Setting& setting : settings_in(text)) {
    const auto [key, value] = setting;
    if (key == "host") {
      if (value != "auto") check_instruction_set(value);
      policy.host = value == "auto" ? "" : value;
    } else if (key == "mtp-attention") {
      policy.draft_head.attention = setting.among<Head::Attention>({{"auto", Head::Attention::as_stored},
                                                                    {"dense", Head::Attention::dense},
                                                                    {"sparse", Head::Attention::sparse}});
    } else if (key == "mtp-norm") {
      policy.draft_head.norm =
          setting.among<Head::Norm>({{"all", Head::Norm::all_streams}, {"each", Head::Norm::each_stream}});
    } else if (key == "mtp-shortlist") {
      policy.draft_head.shortlist = setting.is_on();
    } else if (key == "mtp-stop") {
      policy.stops_early = setting.is_on();
    } else if (key == "prefetch") {
      policy.prefetch = setting.among<std::optional<bool>>({{"auto", std::nullopt}, {"on", true}, {"off", false}});
    } else if (key == "uring") {
      policy.uses_ring = setting.is_on();
    } else if (key == "suffix") {
      policy.suffixes = setting.is_on();
    } else if (key == "table") {
      policy.uses_table = setting.is_on();
    } else if (std::ranges::count(gpu::kPolicyKeys, key) > 0) {
      policy.gpu += fmt::format("{}{}={}", policy.gpu.empty() ? "" : ",", key, value);
    } else {
      fail(
          "unknown policy key '{}'; there are {}, host, mtp-attention, mtp-norm, mtp-shortlist, mtp-stop, prefetch, "
          "suffix, table and uring",
          key, fmt::join(gpu::kPolicyKeys, ", "));
    }
  }
  gpu::parse_policy(policy.gpu);
  return policy;
}

}  // namespace terrace
