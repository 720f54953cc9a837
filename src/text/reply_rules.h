#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace terrace {

inline constexpr std::string_view kThinkingOpen = "<think>";
inline constexpr std::string_view kThinkingClose = "</think>";
inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";
inline constexpr std::string_view kValueClose = "\n</parameter>";
inline constexpr size_t kMaxNameBytes = 256;  ///< of a tool, and of a parameter in the XML format

/// What stands between <tool_call> and </tool_call>.
enum class CallFormat : uint8_t {
  kJson,  ///< {"name": NAME, "arguments": {...}}
  kXml,   ///< <function=NAME><parameter=KEY>VALUE</parameter>...</function>
};

/// Where a prompt leaves the model.
enum class ReplyStart : uint8_t {
  kAnswer,     ///< the thinking is closed, or the model has none
  kThinking,   ///< the prompt opened the thinking
  kUndecided,  ///< the model may open it
};

enum class ToolChoice : uint8_t { kAuto, kNone, kRequired };

struct Tool {
  std::string name;
  std::shared_ptr<const nlohmann::ordered_json> parameters;  ///< a JSON Schema; null for a tool with no arguments
  bool strict = false;
};

/// What a request asks of its reply. The reply's parser and its constraint must get the same rules.
struct ReplyRules {
  ReplyStart start = ReplyStart::kAnswer;
  CallFormat format = CallFormat::kJson;
  std::vector<Tool> tools = {};  ///< to force a named tool, list it alone and require a call
  ToolChoice choice = ToolChoice::kAuto;
  bool parallel_calls = true;
  std::shared_ptr<const nlohmann::ordered_json> answer_schema = {};  ///< the answer is JSON, unless it is calls
  std::optional<int> reasoning_budget = {};                          ///< tokens of thinking
  bool withholds_tools = false;                                      ///< the prompt shows more than `tools`

  bool allows_calls() const { return !tools.empty() && choice != ToolChoice::kNone; }

  /// A grammar spells the calls, so they need no guesswork to read.
  bool constrains_calls() const {
    bool strict = false;
    for (const Tool& tool : tools) strict |= tool.strict;
    return allows_calls() &&
           (strict || withholds_tools || choice == ToolChoice::kRequired || !parallel_calls || answer_schema);
  }
};

}  // namespace terrace
