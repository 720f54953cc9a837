// OpenAI's /v1/chat/completions and /v1/completions, which frame their replies alike.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "server/dialects/dialects.h"
#include "server/dialects/openai.h"
#include "text/unicode.h"

namespace terrace::server {
namespace {

std::string event(const Json& data) { return "data: " + to_text(data) + "\n\n"; }

/// Wraps one choice, whose content a subclass gives.
class ChoiceWriter : public Writer {
 public:
  struct Names {
    const char *id_prefix, *whole, *chunk;
  };

  ChoiceWriter(const Field& body, Names names)
      : names_(names), streams_usage_(body["stream_options"]["include_usage"].boolean_or(false)) {}

  std::string whole(const Reply& reply) final {
    Json result = envelope(reply, names_.whole, Json::array({choice(reply, whole_content(reply), true)}));
    result["usage"] = usage(reply);
    return to_text(result);
  }

  std::string end(const Reply& reply) final {
    std::string bytes = chunk(reply, last_content(), true);
    if (streams_usage_) {
      Json last = envelope(reply, names_.chunk, Json::array());
      last["usage"] = usage(reply);
      bytes += event(last);
    }
    return bytes + "data: [DONE]\n\n";
  }

  std::string fail(const Reply& /*reply*/, const ApiError& error) final {
    return "data: " + openai_error(error) + "\n\n";
  }

 protected:
  virtual Json whole_content(const Reply& reply) = 0;
  virtual Json last_content() = 0;
  virtual Json logprobs(const Reply& reply, std::span<const TokenScore> scores) = 0;

  std::string chunk(const Reply& reply, Json content, bool last = false) {
    return event(envelope(reply, names_.chunk, Json::array({choice(reply, std::move(content), last)})));
  }

 private:
  /// Takes the scores that no earlier choice has taken.
  Json choice(const Reply& reply, Json content, bool last) {
    content["index"] = 0;
    content["logprobs"] = nullptr;
    if (reply.scores) {
      content["logprobs"] = logprobs(reply, std::span(*reply.scores).subspan(scores_sent_));
      scores_sent_ = reply.scores->size();
    }
    const char* reason = reply.ending == Ending::calls ? "tool_calls" : "stop";
    content["finish_reason"] = last ? Json(reply.cut_off() ? "length" : reason) : Json();
    return content;
  }

  Json envelope(const Reply& reply, const char* object, Json choices) const {
    return {{"id", names_.id_prefix + reply.id},
            {"object", object},
            {"created", reply.created},
            {"model", reply.model},
            {"choices", std::move(choices)}};
  }

  static Json usage(const Reply& reply) {
    return {{"prompt_tokens", reply.prompt_tokens},
            {"completion_tokens", reply.reply_tokens},
            {"total_tokens", reply.prompt_tokens + reply.reply_tokens},
            {"prompt_tokens_details", {{"cached_tokens", reply.cached_tokens}}},
            {"completion_tokens_details", {{"reasoning_tokens", reply.reasoning_tokens}}}};
  }

  Names names_;
  bool streams_usage_;
  size_t scores_sent_ = 0;
};

class ChatWriter final : public ChoiceWriter {
 public:
  ChatWriter(const Field& body, std::set<std::string> freeform)
      : ChoiceWriter(body, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}), freeform_(std::move(freeform)) {}

  std::string begin(const Reply& reply) override { return delta(reply, {{"role", "assistant"}, {"content", ""}}); }

  std::string open_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    if (part.kind != Part::call) return "";
    return is_freeform(part) ? "" : begin_call(reply, part);
  }

  std::string extend_part(const Reply& reply, const std::string& added) override {
    const Part& part = reply.parts.back();
    if (part.kind != Part::call) return delta(reply, {{key_of(part), added}});
    return is_freeform(part) ? "" : call_delta(reply, {{"function", {{"arguments", added}}}});
  }

  std::string close_part(const Reply& reply) override {
    const Part& part = reply.parts.back();
    return is_freeform(part) && !part.is_broken_call() ? begin_call(reply, part) : "";
  }

 private:
  static const char* key_of(const Part& part) { return part.kind == Part::text ? "content" : "reasoning_content"; }
  bool is_freeform(const Part& part) const { return freeform_.contains(part.name); }

  Json call(const Part& part) const {
    const char* type = is_freeform(part) ? "custom" : "function";
    const Json details = is_freeform(part) ? Json{{"name", part.name}, {"input", openai::freeform_input(part)}}
                                           : Json{{"name", part.name}, {"arguments", part.content}};
    return {{"id", "call_" + part.id}, {"type", type}, {type, details}};
  }

  std::string delta(const Reply& reply, Json change) { return chunk(reply, {{"delta", std::move(change)}}); }

  std::string begin_call(const Reply& reply, const Part& part) {
    ++call_index_;
    return call_delta(reply, call(part));
  }

  std::string call_delta(const Reply& reply, Json change) {
    change["index"] = call_index_;
    return delta(reply, {{"tool_calls", Json::array({std::move(change)})}});
  }

  Json whole_content(const Reply& reply) override {
    Json message{{"role", "assistant"}, {"content", ""}};
    for (const Part& part : reply.parts) {
      if (part.is_broken_call()) continue;
      if (part.kind == Part::call) {
        message["tool_calls"].push_back(call(part));
      } else {
        message.emplace(key_of(part), "").first->get_ref<std::string&>() += part.content;
      }
    }
    if (message.contains("tool_calls") && message.value("content", "").empty()) message["content"] = nullptr;
    return {{"message", std::move(message)}};
  }

  Json last_content() override { return {{"delta", Json::object()}}; }

  Json logprobs(const Reply& reply, std::span<const TokenScore> scores) override {
    Json entries = Json::array();
    for (const TokenScore& score : scores) entries.push_back(openai::score_entry(reply, score));
    return {{"content", std::move(entries)}};
  }

  std::set<std::string> freeform_;
  int call_index_ = -1;
};

class TextWriter final : public ChoiceWriter {
 public:
  TextWriter(const Field& body, std::string echo, int64_t prompt_characters)
      : ChoiceWriter(body, {"cmpl-", "text_completion", "text_completion"}),
        echo_(std::move(echo)),
        offset_(prompt_characters) {}

  std::string begin(const Reply& reply) override { return echo_.empty() ? "" : extend_part(reply, echo_); }
  std::string extend_part(const Reply& reply, const std::string& added) override {
    return chunk(reply, {{"text", added}});
  }

 private:
  Json whole_content(const Reply& reply) override {
    return {{"text", echo_ + (reply.parts.empty() ? "" : reply.parts.front().content)}};
  }

  Json last_content() override { return {{"text", ""}}; }

  /// Tokens are keys here, so one that is not whole characters goes by its bytes.
  static std::string name_of(const Json& entry) {
    const auto& text = entry["token"].get_ref<const std::string&>();
    if (valid_prefix(text) == text.size()) return text;
    std::string name = "bytes:";
    for (const unsigned char byte : text) name += fmt::format("\\x{:02x}", byte);
    return name;
  }

  Json logprobs(const Reply& reply, std::span<const TokenScore> scores) override {
    Json::array_t tokens, values, alternatives, offsets;
    for (const TokenScore& score : scores) {
      const Json entry = openai::score_entry(reply, score);
      tokens.emplace_back(name_of(entry));
      values.push_back(entry["logprob"]);
      Json& top = alternatives.emplace_back(Json::object());
      for (const Json& other : entry["top_logprobs"]) top[name_of(other)] = other["logprob"];
      top[name_of(entry)] = entry["logprob"];
      offsets.emplace_back(offset_);
      offset_ += count_characters(reply.tokenizer.printed(score.chosen.token));
    }
    return {{"tokens", tokens}, {"token_logprobs", values}, {"top_logprobs", alternatives}, {"text_offset", offsets}};
  }

  std::string echo_;
  int64_t offset_;
};

Settings read_completion_settings(const Field& body) {
  refuse_unsupported(body, {"logit_bias", "grammar"});
  for (const Field& count : {body["n"], body["best_of"]}) {
    if (count && count.integer(1) != 1) count.refuse("must be 1: send a request for each reply");
  }
  Settings settings = read_settings(body, body["stop"]);
  if (const Field limit = body["max_completion_tokens"] | body["max_tokens"]; limit && limit.integer(-1) != -1) {
    settings.max_tokens = limit.integer(1);
  }
  return settings;
}

ToolCall read_call(const Field& call) {
  const std::string id = call["id"].string_or("");
  if (const Field custom = call["custom"]) {
    return {id, custom["name"].string(), openai::freeform_arguments(custom["input"])};
  }
  const Field function = call["function"], arguments = function["arguments"];
  return {id, function["name"].string(), arguments.is_object() ? to_text(arguments.object()) : arguments.string_or("")};
}

Message read_message(const Field& message) {
  refuse_unsupported(message, {"function_call", "audio", "images"});
  Message result{.role = openai::read_role(message["role"])};
  result.text = result.role == Role::tool ? read_result_text(message["content"]) : read_text(message["content"]);
  if (result.role == Role::tool) result.call_id = message["tool_call_id"].string_or("");
  if (result.role != Role::assistant) return result;
  result.reasoning = (message["reasoning_content"] | message["reasoning"]).string_or("");
  for (const Field& call : message["tool_calls"].items()) result.calls.push_back(read_call(call));
  return result;
}

}  // namespace

Job read_chat_completion(const Field& body) {
  refuse_unsupported(body, {"functions", "audio", "moderation", "json_schema"});
  if (const Field search = body["web_search_options"]) search.refuse("is not supported");
  for (const Field& modality : body["modalities"].items()) {
    if (modality != "text") modality.refuse_value("text");
  }
  Settings settings = read_completion_settings(body);
  const Field alternatives = body["top_logprobs"];
  const int count = alternatives ? alternatives.integer(0, kMaxAlternatives) : 0;
  if (body["logprobs"].boolean_or(false)) settings.top_logprobs = count;
  if (count > 0 && !settings.top_logprobs) alternatives.refuse("needs logprobs to be true");

  Conversation conversation;
  if (body["messages"].empty()) body["messages"].refuse("must hold at least one message");
  for (const Field& message : body["messages"].items()) conversation.messages.push_back(read_message(message));
  conversation.continues_last = body["continue_final_message"].boolean_or(false);
  if (conversation.continues_last && !conversation.messages.back().can_be_continued()) {
    body["continue_final_message"].refuse("needs the last message to be the assistant's, with no calls");
  }
  std::set<std::string> freeform;
  for (const Field& tool : body["tools"].items()) {
    const Field type = tool["type"];
    if (type && type != "function" && type != "custom") type.refuse_value("function or custom");
    openai::read_tool(tool[type.string_or("function")], type == "custom", "", conversation);
    if (type == "custom") freeform.insert(conversation.tools.back().tool.name);
  }
  openai::read_tool_choice(body, conversation);
  const Field format = body["response_format"];
  openai::read_format(format, (format["json_schema"] | format)["schema"], conversation);
  openai::read_reasoning(body, conversation);
  return {std::move(conversation), std::move(settings), std::make_unique<ChatWriter>(body, std::move(freeform))};
}

Job read_text_completion(const Field& body, const Tokenizer& tokenizer, int context) {
  refuse_unsupported(body, {"suffix", "response_format", "json_schema", "prompt_logprobs"});
  Job job{{}, read_completion_settings(body), nullptr};
  if (const Field count = body["logprobs"]) job.settings.top_logprobs = count.integer(0, kMaxAlternatives);
  const bool echoes = body["echo"].boolean_or(false);
  if (echoes && job.settings.top_logprobs) body["echo"].refuse("is not supported with logprobs");

  Field prompt = body["prompt"];
  if (prompt.is_array()) {
    const std::vector<Field> items = prompt.items();
    const bool is_batch = !items.empty() && (items[0].is_string() || items[0].is_array());
    if (is_batch && items.size() > 1) prompt.refuse("must be one prompt: send a request for each");
    if (is_batch) prompt = items[0];
  }
  std::string text;
  if (prompt.is_array()) {
    const std::span<const int32_t> ids = job.input.emplace<std::vector<int32_t>>(read_tokens(prompt));
    // A longer prompt is refused later, and its text could be many times the size of the request.
    if (std::ssize(ids) <= context) text = tokenizer.decode(ids);
  } else {
    job.input = text = prompt.string();
  }
  job.writer = std::make_unique<TextWriter>(body, echoes ? text : "", count_characters(text));
  return job;
}

}  // namespace terrace::server
