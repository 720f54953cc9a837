#include "library/jobs.h"

#include <nlohmann/json.hpp>

#include "text/stream.h"

namespace terrace::library {
namespace {

server::Role role_of(Role role) {
  switch (role) {
    case Role::system: return server::Role::system;
    case Role::user: return server::Role::user;
    case Role::assistant: return server::Role::assistant;
    case Role::tool: return server::Role::tool;
  }
  fail("there is no role {}", static_cast<int>(role));
}

server::Message message_of(const Message& message) {
  server::Message result{.role = role_of(message.role),
                         .text = as_utf8(message.text),
                         .reasoning = as_utf8(message.reasoning),
                         .call_id = as_utf8(message.call_id)};
  for (const ToolCall& call : message.calls) {
    result.calls.push_back({as_utf8(call.id), as_utf8(call.name), as_utf8(call.arguments)});
  }
  return result;
}

/// Null for an empty text.
std::shared_ptr<const server::Json> schema_of(const std::string& text, std::string_view name) {
  if (text.empty()) return nullptr;
  std::optional<server::Json> schema = server::parse_object(text);
  if (!schema) fail("{} is not a JSON object", name);
  return std::make_shared<const server::Json>(std::move(*schema));
}

void offer(server::Conversation& conversation, const ToolDefinition& tool) {
  const std::string place = fmt::format("tools[{}]", conversation.tools.size()), name = place + ".name";
  conversation.offer(server::Field::parse(server::to_text({{name, tool.name}}))[name], "", as_utf8(tool.description),
                     schema_of(tool.parameters, place + ".parameters"), tool.strict);
}

Ending ending_of(server::Ending ending) {
  switch (ending) {
    case server::Ending::stop_token: break;
    case server::Ending::stop_string: return Ending::stop_string;
    case server::Ending::calls: return Ending::tool_calls;
    case server::Ending::max_tokens: return Ending::max_tokens;
    case server::Ending::context_full: return Ending::context_full;
  }
  return Ending::finished;
}

}  // namespace

server::Conversation conversation_of(const Chat& chat) {
  if (chat.messages.empty()) fail("the chat has no messages");
  if (chat.must_call && chat.tools.empty()) fail("must_call is set, but there is no tool to call");
  if (chat.reasoning_budget.value_or(0) < 0) {
    fail("reasoning_budget is {}, but must be at least 0", *chat.reasoning_budget);
  }
  server::Conversation conversation;
  for (const Message& message : chat.messages) conversation.messages.push_back(message_of(message));
  for (const ToolDefinition& tool : chat.tools) offer(conversation, tool);
  if (chat.must_call) conversation.choice = ToolChoice::kRequired;
  conversation.answer_schema = schema_of(chat.answer_schema, "answer_schema");
  conversation.thinks = chat.thinks;
  conversation.effort = chat.reasoning_effort;
  conversation.reasoning_budget = chat.reasoning_budget;
  return conversation;
}

server::Settings settings_of(const ReplyOptions& options) {
  if (options.max_tokens.value_or(1) < 1) fail("max_tokens is {}, but must be at least 1", *options.max_tokens);
  server::Settings settings;
  settings.max_tokens = options.max_tokens;
  settings.stop_strings = options.stop_strings;
  settings.temperature = options.temperature;
  settings.top_k = options.top_k;
  settings.top_p = options.top_p;
  settings.min_p = options.min_p;
  settings.repeat_penalty = options.repeat_penalty;
  settings.presence_penalty = options.presence_penalty;
  settings.frequency_penalty = options.frequency_penalty;
  settings.seed = options.seed;
  return settings;
}

Reply public_reply(const server::Reply& reply) {
  using server::Part;
  Reply result{.ending = reply.ending ? ending_of(*reply.ending) : Ending::cancelled,
               .prompt_tokens = reply.prompt_tokens,
               .cached_tokens = reply.cached_tokens};
  for (const Part& part : reply.parts) {
    if (part.kind == Part::reasoning) result.message.reasoning += part.content;
    if (part.kind == Part::text) result.message.text += part.content;
    if (part.kind == Part::call && part.state == Part::complete) {
      result.message.calls.push_back({"call_" + part.id, part.name, part.content});
    }
  }
  return result;
}

}  // namespace terrace::library
