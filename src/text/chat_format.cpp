#include "text/chat_format.h"

#include <nlohmann/json.hpp>

#include "format/json.h"

namespace terrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxValueDepth = 256;
/// Reading an object in order takes time quadratic in its members.
constexpr size_t kMaxArgumentMembers = 4096;

/// What a message says, in the JSON call format, for a template that knows no tools.
constexpr std::string_view kPlainTools = R"(
{%- set message = messages[0] %}
{%- if message.role == 'tool' %}{{ '<tool_response>\n' }}{% endif %}
{%- if message.content is string %}{{ message.content }}
{%- elif message.content %}{{ message.content | map(attribute='text') | join }}{% endif %}
{%- if message.role == 'tool' %}{{ '\n</tool_response>' }}{% endif %}
{%- for entry in message.tool_calls or [] %}
  {%- set call = entry.function or entry %}
  {{- '\n' if message.content or not loop.first }}
  {{- '<tool_call>\n' ~ {'name': call.name, 'arguments': call.arguments} | tojson ~ '\n</tool_call>' }}
{%- endfor %}
{%- if tools %}
  {{- '\n\n' if message.content }}
  {{- 'You can call these tools:\n' }}
  {%- for tool in tools %}{{ (tool.function or tool) | tojson ~ '\n' }}{% endfor %}
  {{- '\nTo call one, write:\n<tool_call>\n{"name": "the tool", "arguments": {"a parameter": "its value"}}\n' }}
  {{- '</tool_call>\nIts result comes back inside <tool_response></tool_response>.' }}
{%- endif %})";

Json disarmed(const Json& value, const ControlTokens& controls, int depth = 0) {
  if (depth > kMaxValueDepth) fail("the conversation is nested more than {} deep", kMaxValueDepth);
  if (value.is_string()) return controls.disarm(value.get_ref<const std::string&>());
  if (!value.is_structured()) return value;
  Json copy(value.type());
  if (value.is_array()) {
    for (const Json& item : value) copy.push_back(disarmed(item, controls, depth + 1));
    return copy;
  }
  auto& members = copy.get_ref<Json::object_t&>();
  members.reserve(value.size());
  for (const auto& [key, item] : value.get_ref<const Json::object_t&>()) {
    members.emplace_back(controls.disarm(key), disarmed(item, controls, depth + 1));
  }
  return copy;
}

void check_members(const nlohmann::json& value) {
  if (value.is_object() && value.size() > kMaxArgumentMembers) {
    fail("a tool call's arguments hold an object of more than {} members", kMaxArgumentMembers);
  }
  if (!value.is_structured()) return;
  for (const nlohmann::json& inner : value) check_members(inner);
}

void parse_arguments(Json& call, const ControlTokens& controls) {
  if (!call.is_object()) fail("a tool call must be an object, got {}", call.type_name());
  Json& arguments = (call.contains("function") && call["function"].is_object() ? call["function"] : call)["arguments"];
  const bool is_blank = arguments.is_string() && arguments.get_ref<const std::string&>().empty();
  if (arguments.is_null() || is_blank) arguments = Json::object();
  if (arguments.is_string()) {
    // Escapes in the text may spell a control token, so it is disarmed once it is read.
    const std::string text = ControlTokens::restore(arguments.get_ref<const std::string&>());
    check_members(parse_json_object(text, "the text of a tool call's arguments"));
    arguments = disarmed(Json::parse(text), controls);
  }
  if (!arguments.is_object()) fail("a tool call's arguments must be an object, got {}", arguments.type_name());
}

void read_calls(Json& messages, const ControlTokens& controls) {
  if (!messages.is_array()) fail("the messages must be an array, got {}", messages.type_name());
  for (Json& message : messages) {
    if (!message.is_object()) fail("a message must be an object, got {}", message.type_name());
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) parse_arguments(call, controls);
  }
}

void turn_tools_into_text(Json& messages, Json& variables) {
  static const ChatTemplate plain(kPlainTools);
  Json tools;
  if (variables.contains("tools")) {
    tools = std::move(variables["tools"]);
    variables.erase("tools");
  }
  if (!tools.empty() && (messages.empty() || messages[0]["role"] != "system")) {
    messages.insert(messages.begin(), Json{{"role", "system"}});
  }
  Json turns = Json::array();
  bool follows_result = false;
  for (Json& message : messages) {
    const bool is_result = message["role"] == "tool";
    if (is_result || message.contains("tool_calls") || !tools.empty()) {
      message["content"] = plain.render(Json::array({message}), {{"tools", std::exchange(tools, {})}});
      message.erase("tool_calls");
    }
    if (is_result) message["role"] = "user";
    if (std::exchange(follows_result, is_result) && is_result) {
      turns.back()["content"].get_ref<std::string&>() += "\n" + message["content"].get<std::string>();
    } else {
      turns.push_back(std::move(message));
    }
  }
  messages = std::move(turns);
}

/// Sees how the template spells a call.
std::optional<CallFormat> find_call_format(const ChatTemplate& chat) try {
  const std::string text = chat.render(Json::parse(R"([
    {"role": "user", "content": "?"},
    {"role": "assistant", "content": "",
     "tool_calls": [{"type": "function", "function": {"name": "probe", "arguments": {"key": "value"}}}]}])"));
  if (text.find("<tool_call>\n<function=probe>\n<parameter=key>") != std::string::npos) return CallFormat::kXml;
  if (text.find("<tool_call>\n{\"name\": \"probe\"") != std::string::npos) return CallFormat::kJson;
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

ReplyStart find_start(std::string_view text, bool thinks) {
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  if (text.ends_with(kThinkingOpen)) return ReplyStart::kThinking;
  return thinks && !text.ends_with(kThinkingClose) ? ReplyStart::kUndecided : ReplyStart::kAnswer;
}

}  // namespace

ChatFormat::ChatFormat(const TextAssets& assets) : ChatFormat(assets, assets.own_template()) {}

ChatFormat::ChatFormat(const TextAssets& assets, std::string_view template_source)
    : tokenizer_(assets.tokenizer),
      controls_(tokenizer_),
      template_(assets.chat_template(template_source)),
      thinks_(template_source.find(kThinkingClose) != std::string_view::npos) {
  const std::optional<CallFormat> format = find_call_format(template_);
  knows_tools_ = format.has_value();
  call_format_ = format.value_or(CallFormat::kJson);
}

ChatPrompt ChatFormat::prompt(const Json& messages, const Json& variables, std::string_view prefill) const {
  Json safe_messages = disarmed(messages, controls_);
  Json safe_variables = disarmed(variables, controls_);
  read_calls(safe_messages, controls_);
  if (!knows_tools_) turn_tools_into_text(safe_messages, safe_variables);
  std::string text = template_.render(safe_messages, safe_variables);

  ChatPrompt prompt;
  prompt.start = find_start(text, thinks_);
  if (!prefill.empty()) {
    // Turning the thinking off by a variable could change the system turn, and so lose the cached prefix.
    if (prompt.start == ReplyStart::kUndecided) text.append(kThinkingOpen).append("\n");
    if (prompt.start != ReplyStart::kAnswer) text.append("\n").append(kThinkingClose).append("\n\n");
    text += controls_.disarm(prefill);
    prompt.start = ReplyStart::kAnswer;
  }

  for (std::string_view rest = text; !rest.empty();) {
    size_t size = 0;
    std::optional<int32_t> control;
    while (size < rest.size() && !(control = controls_.at_start_of(rest.substr(size)).token)) ++size;
    const std::string plain = ControlTokens::restore(rest.substr(0, size));
    const std::vector<int32_t> tokens = tokenizer_.encode(plain, {.add_boundaries = false, .match_control = false});
    prompt.text += plain;
    prompt.tokens.insert(prompt.tokens.end(), tokens.begin(), tokens.end());
    if (!control) break;
    prompt.text += tokenizer_.spelling(*control);
    prompt.tokens.push_back(*control);
    if (tokenizer_.is_stop(*control)) prompt.turn_ends.push_back(static_cast<int>(prompt.tokens.size()));
    rest.remove_prefix(size + tokenizer_.spelling(*control).size());
  }
  return prompt;
}

}  // namespace terrace
