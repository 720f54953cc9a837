#include "backend/gpu/policy.h"

#include <fmt/ranges.h>

#include "base/settings.h"

namespace terrace::gpu {

Policy parse_policy(std::string_view text) {
  Policy policy;
  for (const Setting& setting : settings_in(text)) {
    if (setting.key == "graph") {
      policy.graph = setting.is_on();
    } else if (setting.key == "handoff") {
      policy.events = setting.among<bool>({{"flags", false}, {"events", true}});
    } else if (setting.key == "lend") {
      policy.lend = setting.is_on();
    } else if (setting.key == "lookahead") {
      policy.lookahead = setting.is_on();
    } else if (setting.key == "matrix") {
      policy.matrix =
          setting.among<MatrixUse>({{"auto", MatrixUse::integers}, {"on", MatrixUse::all}, {"off", MatrixUse::none}});
    } else if (setting.key == "overlap") {
      policy.overlap = setting.is_on();
    } else if (setting.key == "pin") {
      policy.pinning = setting.among<Pinning>(
          {{"auto", Pinning::any}, {"file", Pinning::file}, {"copy", Pinning::copy}, {"off", Pinning::none}});
    } else if (setting.key == "tuned") {
      policy.tuned = setting.is_on();
    } else if (setting.key == "writeback") {
      policy.writeback = setting.is_on();
    } else {
      fail("unknown policy key '{}'; there are {}", setting.key, fmt::join(kPolicyKeys, ", "));
    }
  }
  return policy;
}

}  // namespace terrace::gpu
