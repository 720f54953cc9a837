#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/json.h"
#include "server/reply.h"
#include "text/reply_rules.h"

namespace terrace::server {

enum class Role { system, user, assistant, tool };

struct ToolCall {
  std::string id, name;
  std::string arguments;  ///< JSON text, unless the client has spoiled it
};

struct Message {
  Role role = Role::user;
  std::string text = {};
  std::string reasoning = {};
  std::vector<ToolCall> calls = {};
  std::string call_id = {};  ///< of the call that a tool's result answers

  bool can_be_continued() const { return role == Role::assistant && calls.empty(); }
};

struct OfferedTool {
  Tool tool;
  std::string description;
};

/// A chat as a client sent it, in no dialect. Its history may be one that no template accepts.
struct Conversation {
  std::vector<Message> messages;
  bool continues_last = false;  ///< the last message is the start of the answer

  std::vector<OfferedTool> tools;                    ///< all are shown to the model, so that the prompt stays cached
  std::optional<std::vector<std::string>> callable;  ///< the only ones that it may call now
  ToolChoice choice = ToolChoice::kAuto;
  bool parallel_calls = true;
  std::shared_ptr<const Json> answer_schema;

  std::optional<bool> thinks;
  std::string effort;
  std::optional<int> reasoning_budget;
  std::shared_ptr<const Json> variables;  ///< for the template

  /// Adds a tool from its fields in a request. Fails if its name is taken, or is one that a call could not spell.
  void offer(const Field& name, std::string_view prefix, std::string description, std::shared_ptr<const Json> schema,
             bool strict);
  /// Adds the tool that `name` names to `callable`, and fails if it was not offered.
  void allow(const Field& name, std::string_view prefix = "");
};

/// How a reply is sampled and when it ends. What is empty takes the server's default.
struct Settings {
  std::optional<float> temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
  std::optional<int> top_k;
  std::optional<uint64_t> seed;
  std::optional<int> max_tokens;  ///< 0 only reads the prompt into the cache
  std::optional<int> top_logprobs;
  std::vector<std::string> stop_strings;
  bool ignore_stop_tokens = false;
  bool streamed = false;
};

/// What a dialect reads from a request.
struct Job {
  std::variant<Conversation, std::string, std::vector<int32_t>> input;
  Settings settings;
  std::unique_ptr<Writer> writer;
};

// What the dialects read alike.

inline constexpr int kMaxAlternatives = 20;
inline constexpr size_t kMaxTools = 1024;

/// `stream`, the sampling fields, and the stop strings in `stop`.
Settings read_settings(const Field& body, const Field& stop);
std::vector<int32_t> read_tokens(const Field& tokens);
/// Null if absent.
std::shared_ptr<const Json> copy_object(const Field& field);

/// The text of a content part. An image or the like is refused.
const std::string& read_text_part(const Field& part);
/// A string, or the text of a list of parts; empty if absent.
std::string read_text(const Field& content);
/// The same for a tool's result. There an image or a file becomes a note to the model, which asked for it: a refusal
/// would come again with every later request of the conversation.
std::string read_result_text(const Field& content);
/// Parts are joined by a blank line.
void append_paragraph(std::string& text, std::string_view paragraph);

/// Refuses the first of these fields that asks for anything.
void refuse_unsupported(const Field& body, std::initializer_list<std::string_view> keys);

}  // namespace terrace::server
