#include "engine/policy.h"

#include <algorithm>

#include "backend/gpu/open.h"
#include "base/error.h"

namespace terrace {
namespace {

template <class Value>
Value pick(std::string_view key, std::string_view name,
           std::initializer_list<std::pair<std::string_view, Value>> values) {
  std::string names;
  for (const auto& entry : values) {
    if (entry.first == name) return entry.second;
    names.append(names.empty() ? "" : &entry + 1 == values.end() ? " or " : ", ").append(entry.first);
  }
  fail("the policy key '{}' takes {}, not '{}'", key, names, name);
}

bool is_on(std::string_view key, std::string_view name) {
  return pick<bool>(key, name, {{"on", true}, {"off", false}});
}

void check_gpu_entry(std::string_view entry) try {
  gpu::parse_policy(entry.empty() ? "=" : entry);
} catch (const Error& error) {
  if (!std::string_view(error.what()).starts_with("unknown policy key")) throw;
  fail("{}, and also host, mtp-attention, mtp-norm, mtp-shortlist, mtp-stop, prefetch, suffix, table and uring",
       error.what());
}

}  // namespace

void check_instruction_set(std::string_view name) {
  if (name != "portable" && name != "avx2" && name != "avx512") {
    fail("unknown instruction set '{}': expected portable, avx2 or avx512", name);
  }
}

EnginePolicy parse_engine_policy(std::string_view text) {
  using Head = model::DraftHeadChoice;
  EnginePolicy policy;
  while (!text.empty()) {
    const std::string_view entry = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), entry.size() + 1));
    const std::string_view key = entry.substr(0, entry.find('='));
    const std::string_view value = entry.substr(std::min(entry.size(), key.size() + 1));
    if (key == "host") {
      if (value != "auto") check_instruction_set(value);
      policy.host = value == "auto" ? "" : value;
    } else if (key == "mtp-attention") {
      policy.draft_head.attention = pick<Head::Attention>(key, value,
                                                          {{"auto", Head::Attention::as_stored},
                                                           {"dense", Head::Attention::dense},
                                                           {"sparse", Head::Attention::sparse}});
    } else if (key == "mtp-norm") {
      policy.draft_head.norm =
          pick<Head::Norm>(key, value, {{"all", Head::Norm::all_streams}, {"each", Head::Norm::each_stream}});
    } else if (key == "mtp-shortlist") {
      policy.draft_head.shortlist = is_on(key, value);
    } else if (key == "mtp-stop") {
      policy.stops_early = is_on(key, value);
    } else if (key == "prefetch") {
      policy.prefetch = pick<std::optional<bool>>(key, value, {{"auto", std::nullopt}, {"on", true}, {"off", false}});
    } else if (key == "uring") {
      policy.uses_ring = is_on(key, value);
    } else if (key == "suffix") {
      policy.suffixes = is_on(key, value);
    } else if (key == "table") {
      policy.uses_table = is_on(key, value);
    } else {
      check_gpu_entry(entry);
      policy.gpu.append(policy.gpu.empty() ? "" : ",").append(entry);
    }
  }
  return policy;
}

}  // namespace terrace
