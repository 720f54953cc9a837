// Anthropic's /v1/messages.

#include <nlohmann/json.hpp>

#include "server/dialects/dialects.h"

namespace terrace::server {
namespace {

std::string message_event(const char* type, Json data = Json::object()) {
  data["type"] = type;
  return fmt::format("event: {}\ndata: {}\n\n", type, to_text(data));
}

class MessageWriter final : public Writer {
 public:
  std::string whole(const Reply& reply) override { return to_text(message(reply)); }

  std::string begin(const Reply& reply) override {
    return message_event("message_start", {{"message", message(reply)}});
  }
  std::string ping(const Reply& /*reply*/) override { return message_event("ping"); }

  std::string open_part(const Reply& reply) override {
    return block_event(reply, "content_block_start", {{"content_block", block(reply.parts.back())}});
  }

  std::string extend_part(const Reply& reply, const std::string& added) override {
    switch (reply.parts.back().kind) {
      case Part::reasoning: return delta(reply, "thinking_delta", "thinking", added);
      case Part::text: return delta(reply, "text_delta", "text", added);
      default: return delta(reply, "input_json_delta", "partial_json", added);
    }
  }

  std::string close_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    const std::string signature =
        part.kind == Part::reasoning ? delta(reply, "signature_delta", "signature", part.id) : "";
    return signature + block_event(reply, "content_block_stop", Json::object());
  }

  std::string end(const Reply& reply) override {
    return message_event("message_delta", {{"delta", stop(reply)}, {"usage", usage(reply)}}) +
           message_event("message_stop");
  }

  std::string fail(const Reply& /*reply*/, const ApiError& error) override {
    return "event: error\ndata: " + anthropic_error(error) + "\n\n";
  }

 private:
  static std::string block_event(const Reply& reply, const char* type, Json data) {
    data["index"] = reply.parts.size() - 1;
    return message_event(type, std::move(data));
  }

  static std::string delta(const Reply& reply, const char* type, const char* key, const std::string& text) {
    return block_event(reply, "content_block_delta", {{"delta", {{"type", type}, {key, text}}}});
  }

  /// Clients send back only thinking that has a signature. Nothing checks it.
  static Json block(const Part& part) {
    if (part.kind == Part::text) return {{"type", "text"}, {"text", part.content}};
    if (part.kind == Part::reasoning) {
      return {{"type", "thinking"}, {"thinking", part.content}, {"signature", part.content.empty() ? "" : part.id}};
    }
    const Json input = parse_object(part.content).value_or(Json::object());
    return {{"type", "tool_use"}, {"id", "toolu_" + part.id}, {"name", part.name}, {"input", input}};
  }

  static Json stop_reason(const Reply& reply) {
    if (!reply.ending) return nullptr;
    switch (*reply.ending) {
      case Ending::stop_string: return "stop_sequence";
      case Ending::calls: return "tool_use";
      case Ending::max_tokens: return "max_tokens";
      case Ending::context_full: return "model_context_window_exceeded";
      default: return "end_turn";
    }
  }

  static Json stop(const Reply& reply) {
    return {{"stop_reason", stop_reason(reply)},
            {"stop_sequence", reply.ending == Ending::stop_string ? Json(reply.stop_string) : Json()}};
  }

  /// Here the input tokens leave out the cached ones.
  static Json usage(const Reply& reply) {
    return {{"input_tokens", reply.prompt_tokens - reply.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", reply.cached_tokens},
            {"output_tokens", reply.reply_tokens},
            {"output_tokens_details", {{"thinking_tokens", reply.reasoning_tokens}}}};
  }

  static Json message(const Reply& reply) {
    Json content = Json::array();
    for (const Part& part : reply.parts) {
      if (!part.is_broken_call()) content.push_back(block(part));
    }
    Json result{{"id", "msg_" + reply.id}, {"type", "message"},     {"role", "assistant"},
                {"model", reply.model},    {"usage", usage(reply)}, {"content", std::move(content)}};
    result.update(stop(reply));
    return result;
  }
};

Role read_speaker(const Field& role) {
  if (role == "user") return Role::user;
  if (role == "assistant") return Role::assistant;
  if (role == "system") return Role::system;
  role.refuse_value("user, assistant or system");
}

Message read_result(const Field& block) {
  std::string text = read_result_text(block["content"]);
  if (block["is_error"].boolean_or(false)) text.insert(0, "Error: ");
  return {.role = Role::tool, .text = std::move(text), .call_id = block["tool_use_id"].string_or("")};
}

/// A user's turn holds the results of tools, which become messages of their own before the rest of it.
void read_turn(const Field& turn, std::vector<Message>& messages) {
  Message message{.role = read_speaker(turn["role"])};
  const Field content = turn["content"];
  const size_t earlier = messages.size();
  for (const Field& block : content.is_string() ? std::vector{content} : content.items()) {
    const Field type = block.is_string() ? Field() : block["type"];
    if (type == "tool_result") {
      messages.push_back(read_result(block));
    } else if (type == "tool_use" && message.role == Role::assistant) {
      message.calls.push_back({block["id"].string_or(""), block["name"].string(), to_text(block["input"].object())});
    } else if (type == "thinking") {
      append_paragraph(message.reasoning, block["thinking"].string_or(""));
    } else if (type != "redacted_thinking") {
      append_paragraph(message.text, read_text_part(block));
    }
  }
  const bool has_results = messages.size() > earlier;
  if (has_results && message.text.starts_with("<system-reminder>") && message.text.ends_with("</system-reminder>")) {
    message.role = Role::system;  // Claude Code's own aside, and not a new query
  }
  if (!has_results || !message.text.empty()) messages.push_back(std::move(message));
}

void read_tools(const Field& body, Conversation& conversation) {
  for (const Field& tool : body["tools"].items()) {
    if (const Field type = tool["type"]; type && type != "custom") type.refuse_value("custom: no tool is built in");
    conversation.offer(tool["name"], "", tool["description"].string_or(""), copy_object(tool["input_schema"]),
                       tool["strict"].boolean_or(false));
  }
  const Field choice = body["tool_choice"], type = choice["type"];
  conversation.parallel_calls = !choice["disable_parallel_tool_use"].boolean_or(false) && type != "tool";
  if (type == "tool") conversation.allow(choice["name"]);
  if (type == "any" || type == "tool") {
    conversation.choice = ToolChoice::kRequired;
  } else if (type == "none") {
    conversation.choice = ToolChoice::kNone;
  } else if (choice && type != "auto") {
    type.refuse_value("auto, any, tool or none");
  }
}

}  // namespace

Job read_anthropic_message(const Field& body, bool thinks_by_default) {
  refuse_unsupported(body, {"container", "mcp_servers"});
  Settings settings = read_settings(body, body["stop_sequences"]);
  if (const Field limit = body["max_tokens"]) settings.max_tokens = limit.integer(0);

  Conversation conversation;
  std::vector<Message>& messages = conversation.messages;
  messages.push_back({Role::system, read_text(body["system"])});
  if (body["messages"].empty()) body["messages"].refuse("must hold at least one message");
  for (const Field& turn : body["messages"].items()) read_turn(turn, messages);
  conversation.continues_last = messages.back().can_be_continued();
  read_tools(body, conversation);

  const Field thinking = body["thinking"], output = body["output_config"];
  conversation.thinks = thinking ? thinking["type"].string() != "disabled" : thinks_by_default;
  if (const Field budget = thinking["budget_tokens"]) conversation.reasoning_budget = budget.integer(0);
  conversation.effort = output["effort"].string_or("");
  if (const Field format = output["format"] | body["output_format"]) {
    if (format["type"] != "json_schema") format["type"].refuse_value("json_schema");
    conversation.answer_schema = std::make_shared<const Json>(format["schema"].object());
  }
  return {std::move(conversation), std::move(settings), std::make_unique<MessageWriter>()};
}

std::string anthropic_error(const ApiError& error) {
  const auto type = [&] {
    switch (error.status) {
      case 401: return "authentication_error";
      case 403: return "permission_error";
      case 404: return "not_found_error";
      case 413: return "request_too_large";
      case 429: return "rate_limit_error";
      case 503: return "overloaded_error";
      default: return error.status >= 500 ? "api_error" : "invalid_request_error";
    }
  };
  return to_text({{"type", "error"}, {"error", {{"type", type()}, {"message", error.what()}}}});
}

}  // namespace terrace::server
