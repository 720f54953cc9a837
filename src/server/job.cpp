#include "server/job.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace terrace::server {
namespace {

constexpr size_t kMaxStopStrings = 64, kMaxStopBytes = 1024;

bool offers(const Conversation& conversation, std::string_view name) {
  return std::ranges::any_of(conversation.tools, [&](const OfferedTool& offered) { return offered.tool.name == name; });
}

/// Null if the part is no kind of text.
const std::string* find_text(const Field& part) {
  if (part.is_string()) return &part.string();
  const Field type = part["type"];
  for (const char* name : {"text", "input_text", "output_text", "reasoning_text", "summary_text"}) {
    if (type == name) return &part["text"].string();
  }
  if (type == "refusal") return &part["refusal"].string();
  if (type == "document" && part["source"]["type"] == "text") return &part["source"]["data"].string();
  if (type == "tool_reference") return &part["tool_name"].string();
  return nullptr;
}

bool is_image(const Field& part) { return part["type"].string().find("image") != std::string::npos; }

std::string read_result_part(const Field& part) {
  if (const std::string* text = find_text(part)) return *text;
  return fmt::format("[This is {}, which you cannot see. You can read only text.]",
                     is_image(part) ? "an image" : "an attachment");
}

}  // namespace

void Conversation::offer(const Field& name, std::string_view prefix, std::string description,
                         std::shared_ptr<const Json> schema, bool strict) {
  std::string full_name = std::string(prefix) + name.string();
  const auto is_awkward = [](unsigned char c) { return c <= ' ' || c == '<' || c == '>' || c == '"' || c == '\\'; };
  if (name.empty() || full_name.size() > kMaxNameBytes || std::ranges::any_of(full_name, is_awkward)) {
    name.refuse_value(fmt::format("1 to {} bytes, with no space, quote, backslash or angle bracket", kMaxNameBytes));
  }
  if (offers(*this, full_name)) name.refuse_value("a name that no other tool has");
  if (tools.size() == kMaxTools) name.refuse(fmt::format("is past the limit of {} tools", kMaxTools));
  tools.push_back({{std::move(full_name), std::move(schema), strict}, std::move(description)});
}

void Conversation::allow(const Field& name, std::string_view prefix) {
  std::string full_name = std::string(prefix) + name.string();
  if (!offers(*this, full_name)) name.refuse_value("the name of one of the tools");
  if (!callable) callable.emplace();
  if (std::ranges::count(*callable, full_name) == 0) callable->push_back(std::move(full_name));
}

Settings read_settings(const Field& body, const Field& stop) {
  const auto number = [](const Field& field) { return field ? std::optional(field.number()) : std::nullopt; };
  Settings settings;
  settings.temperature = number(body["temperature"]);
  settings.top_p = number(body["top_p"]);
  settings.min_p = number(body["min_p"]);
  settings.repeat_penalty = number(body["repeat_penalty"] | body["repetition_penalty"]);
  settings.presence_penalty = number(body["presence_penalty"]);
  settings.frequency_penalty = number(body["frequency_penalty"]);
  // Clients of other local servers say -1 for "all" and for "any".
  if (const Field top_k = body["top_k"]) settings.top_k = std::max(0, top_k.integer(-1));
  if (const Field seed = body["seed"]; seed && seed.bits() != ~uint64_t{0}) settings.seed = seed.bits();
  settings.ignore_stop_tokens = body["ignore_eos"].boolean_or(false);
  settings.streamed = body["stream"].boolean_or(false);
  for (const Field& text : stop.is_string() ? std::vector{stop} : stop.items()) {
    if (text.string().size() > kMaxStopBytes) text.refuse(fmt::format("is longer than {} bytes", kMaxStopBytes));
    settings.stop_strings.push_back(text.string());
    if (settings.stop_strings.size() > kMaxStopStrings) stop.refuse(fmt::format("has more than {}", kMaxStopStrings));
  }
  return settings;
}

std::vector<int32_t> read_tokens(const Field& tokens) {
  if (!tokens.is_array()) tokens.refuse("must be an array of token ids");
  std::vector<int32_t> ids;
  for (const Field& token : tokens.items()) ids.push_back(token.integer(0));
  return ids;
}

std::shared_ptr<const Json> copy_object(const Field& field) {
  return field ? std::make_shared<const Json>(field.object()) : nullptr;
}

const std::string& read_text_part(const Field& part) {
  if (const std::string* text = find_text(part)) return *text;
  if (is_image(part)) part.refuse("is an image, and this server takes only text");
  part["type"].refuse_value("a kind of text: this server takes nothing else");
}

std::string read_text(const Field& content) {
  if (content.is_string()) return content.string();
  std::string text;
  for (const Field& part : content.items()) append_paragraph(text, read_text_part(part));
  return text;
}

std::string read_result_text(const Field& content) {
  if (content.is_string()) return content.string();
  std::string text;
  for (const Field& part : content.items()) append_paragraph(text, read_result_part(part));
  return text;
}

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

void refuse_unsupported(const Field& body, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const Field field = body[key]; !field.empty()) field.refuse("is not supported");
  }
}

}  // namespace terrace::server
