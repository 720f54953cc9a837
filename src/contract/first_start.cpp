#include "contract/first_start.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backend/gpu/open.h"
#include "base/error.h"
#include "base/replace_file.h"
#include "contract/selftest.h"
#include "format/json.h"

namespace terrace::contract {
namespace {

using nlohmann::json;

constexpr int kFileVersion = 1;

/// Parts of the descriptions of the chips that the full form has been run on.
constexpr std::string_view kProvenChips[] = {"NVIDIA H100"};

/// Both are empty if the policy passed as it was.
struct Finding {
  std::string fault, twin;
};

std::string joined(const std::string& policy, const std::string& change) {
  return policy.empty() || change.empty() ? policy + change : policy + "," + change;
}

/// Changes to a policy, each giving up more than the one before.
std::vector<std::string> twins(const std::string& device, const std::string& policy) {
  const gpu::Policy parsed = gpu::parse_policy(policy);
  const bool cuda = device.starts_with("cuda");
  std::vector<std::string> changes;
  std::string kept;
  const auto give_up = [&](const std::string& change) { changes.push_back(kept = joined(kept, change)); };
  if (cuda && parsed.tuned) give_up("tuned=off");
  if (cuda && parsed.overlap) give_up("overlap=off");
  if (!cuda && parsed.matrix == gpu::MatrixUse::all) changes.emplace_back("matrix=auto");
  if (!cuda && parsed.matrix != gpu::MatrixUse::none) give_up("matrix=off");
  if (parsed.graph.value_or(cuda)) give_up("graph=off");
  return changes;
}

Finding examine(const FirstStart& start, const std::string& chip, const std::string& policy, const CacheUse& cache) {
  const std::string fault = first_fault(start.target(policy), cache);
  if (fault.empty()) return {};
  for (const std::string& twin : twins(start.device, policy)) {
    if (first_fault(start.target(joined(policy, twin)), cache).empty()) return {fault, twin};
  }
  fail(
      "{} fails its self-test, and no plainer kernels pass it: {}; use --device cpu, and please report what "
      "`terrace selftest --device {}` prints",
      chip, fault, start.device);
}

/// By chip and policy. A file that is missing, damaged, or from another version or build holds none.
std::map<std::string, Finding> recall(const FirstStart& start) {
  std::map<std::string, Finding> findings;
  try {
    const json file = read_json_object(start.memory);
    if (file.at("version") != kFileVersion || file.at("build") != start.build) return {};
    for (const auto& [key, finding] : file.at("checked").items()) {
      findings[key] = {finding.at("fault"), finding.at("twin")};
      gpu::parse_policy(findings[key].twin);
    }
  } catch (const std::exception&) {
    return {};
  }
  return findings;
}

void remember(const FirstStart& start, const std::map<std::string, Finding>& findings) {
  json file{{"version", kFileVersion}, {"build", start.build}};
  for (const auto& [key, finding] : findings) file["checked"][key] = {{"fault", finding.fault}, {"twin", finding.twin}};
  try {
    replace_file(start.memory, file.dump(2, ' ', false, json::error_handler_t::replace) + "\n");
  } catch (const Error&) {
    start.warn(
        fmt::format("cannot write {}, so the self-test will run again at the next start", start.memory.string()));
  }
}

}  // namespace

std::string working_policy(const FirstStart& start, const std::string& policy, const CacheUse& cache) {
  const std::string chip = start.target(policy).description();
  const auto is_this_chip = [&](std::string_view name) { return chip.find(name) != std::string::npos; };
  if (std::ranges::any_of(kProvenChips, is_this_chip)) return policy;
  const std::string key =
      fmt::format("{} with {}{}{}", chip, policy.empty() ? "the default policy" : policy,
                  cache.kv == ops::KvType::int8 ? " and an int8 cache" : "", cache.in_ram ? " and pages in RAM" : "");
  std::map<std::string, Finding> findings = recall(start);
  if (!findings.contains(key)) {
    findings.emplace(key, examine(start, chip, policy, cache));
    if (!start.memory.empty()) remember(start, findings);
  }
  const auto& [fault, twin] = findings.at(key);
  if (!twin.empty()) {
    start.warn(
        fmt::format("{} failed its self-test, so it runs with --policy {}, which passed: {}", chip, twin, fault));
  }
  return joined(policy, twin);
}

}  // namespace terrace::contract
