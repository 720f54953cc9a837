#include "server/dialects/openai.h"

#include <nlohmann/json.hpp>

#include "server/dialects/dialects.h"

namespace terrace::server {

std::string openai_error(const ApiError& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = error.status >= 500 ? "server_error" : "invalid_request_error";
  if (error.status == 429) type = "rate_limit_error";
  const Json details{
      {"message", error.what()}, {"type", type}, {"param", or_null(error.parameter)}, {"code", or_null(error.code)}};
  return to_text({{"error", details}});
}

namespace openai {
namespace {

ToolChoice read_mode(const Field& mode) {
  if (mode == "auto") return ToolChoice::kAuto;
  if (mode == "none") return ToolChoice::kNone;
  if (mode == "required") return ToolChoice::kRequired;
  mode.refuse_value("auto, none or required");
}

/// Chat completions nest a name under the tool's type, and responses do not.
void allow(const Field& tool, Conversation& conversation) {
  const Field type = tool["type"];
  if (type != "function" && type != "custom") type.refuse_value("function or custom");
  conversation.allow((tool[type.string()] | tool)["name"], namespace_prefix(tool["namespace"]));
}

Json token_entry(const Reply& reply, const ScoredToken& scored) {
  constexpr float kImpossible = -9999;  // JSON has no infinity
  const std::string_view bytes = reply.tokenizer.spelling(scored.token);
  return {{"token", bytes},
          {"logprob", std::max(scored.value, kImpossible)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

}  // namespace

Role read_role(const Field& role) {
  if (role == "system" || role == "developer") return Role::system;
  if (role == "user") return Role::user;
  if (role == "assistant") return Role::assistant;
  if (role == "tool") return Role::tool;
  role.refuse_value("system, developer, user, assistant or tool");
}

void read_tool(const Field& definition, bool freeform, std::string_view prefix, Conversation& conversation) {
  std::shared_ptr<const Json> schema = copy_object(definition["parameters"]);
  if (freeform) {
    std::string description = "The tool's whole input, as plain text.";
    if (const Field format = definition["format"]; format["type"] == "grammar") {
      const Field grammar = format["grammar"] | format;
      description += fmt::format(" It must match this {} grammar:\n{}", grammar["syntax"].string(),
                                 grammar["definition"].string());
    }
    const Json properties{{kFreeformKey, {{"type", "string"}, {"description", description}}}};
    schema = std::make_shared<const Json>(
        Json{{"type", "object"}, {"properties", properties}, {"required", Json::array({kFreeformKey})}});
  }
  conversation.offer(definition["name"], prefix, definition["description"].string_or(""), std::move(schema),
                     definition["strict"].boolean_or(false));
}

void read_tool_choice(const Field& body, Conversation& conversation) {
  conversation.parallel_calls = body["parallel_tool_calls"].boolean_or(true);
  const Field choice = body["tool_choice"];
  if (choice.is_string()) {
    conversation.choice = read_mode(choice);
  } else if (choice["type"] == "allowed_tools") {
    const Field allowed = choice["allowed_tools"] | choice;
    conversation.choice = read_mode(allowed["mode"]);
    conversation.callable.emplace();
    const std::vector<Field> tools = allowed["tools"].items();
    if (tools.size() > kMaxTools) allowed["tools"].refuse(fmt::format("has more than {}", kMaxTools));
    for (const Field& tool : tools) allow(tool, conversation);
  } else if (choice) {
    allow(choice, conversation);
    conversation.choice = ToolChoice::kRequired;
    conversation.parallel_calls = false;
  }
}

void read_format(const Field& format, const Field& schema, Conversation& conversation) {
  const Field type = format["type"];
  if (!format || type == "text") return;
  if (type != "json_object" && type != "json_schema") type.refuse_value("text, json_object or json_schema");
  const bool has_schema = schema || type == "json_schema";
  conversation.answer_schema = std::make_shared<const Json>(has_schema ? schema.object() : Json{{"type", "object"}});
}

void read_reasoning(const Field& body, Conversation& conversation) {
  const Field reasoning = body["reasoning"], variables = body["chat_template_kwargs"];
  conversation.variables = copy_object(variables);
  conversation.effort = (body["reasoning_effort"] | reasoning["effort"] | variables["reasoning_effort"]).string_or("");
  if (const Field thinks = variables["enable_thinking"] | body["enable_thinking"] | reasoning["enabled"]) {
    conversation.thinks = thinks.boolean_or(true);
  }
  if (const Field budget = body["reasoning_budget"] | reasoning["max_tokens"]; budget && budget.integer(-1) >= 0) {
    conversation.reasoning_budget = budget.integer(0);
  }
}

std::string namespace_prefix(const Field& name) {
  if (name.empty()) return "";
  return name.string().ends_with("__") ? name.string() : name.string() + "__";
}

std::string freeform_arguments(const Field& input) { return to_text({{kFreeformKey, input.string()}}); }

std::string freeform_input(const Part& call) {
  // A model may give the one parameter another name.
  const std::optional<Json> arguments = parse_object(call.content);
  if (!arguments || arguments->empty()) return "";
  const Json& input = arguments->contains(kFreeformKey) ? arguments->at(kFreeformKey) : arguments->front();
  return input.is_string() ? input.get<std::string>() : to_text(input);
}

Json score_entry(const Reply& reply, const TokenScore& score) {
  Json entry = token_entry(reply, score.chosen);
  Json& alternatives = entry["top_logprobs"] = Json::array();
  for (const ScoredToken& alternative : score.alternatives) alternatives.push_back(token_entry(reply, alternative));
  return entry;
}

}  // namespace openai
}  // namespace terrace::server
