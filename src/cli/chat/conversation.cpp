#include "cli/chat/conversation.h"

#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/replace_file.h"
#include "cli/chat/reply_view.h"
#include "cli/reply.h"
#include "format/json.h"
#include "library/startup.h"

namespace terrace::cli {
namespace {

constexpr const char* kSavedFormatKey = "terrace_chat";
constexpr int kSavedFormat = 1;

nlohmann::ordered_json make_message(std::string_view role, std::string_view text, std::string_view thinking = "") {
  nlohmann::ordered_json message{{"role", role}, {"content", as_utf8(text)}};
  // The template decides whether later prompts hold it.
  if (!thinking.empty()) message["reasoning_content"] = thinking;
  return message;
}

nlohmann::json read_saved_messages(const std::filesystem::path& path) {
  nlohmann::json saved = read_json_object(path);
  if (saved[kSavedFormatKey] != kSavedFormat || !saved["messages"].is_array()) {
    fail("{} is not a conversation that /save wrote, in format {}", path.string(), kSavedFormat);
  }
  return saved["messages"];
}

}  // namespace

Conversation::Conversation(TextAssets text, const Arguments& arguments)
    : reply_(arguments.reply),
      text_(std::move(text)),
      format_(arguments.chat.template_file ? ChatFormat(text_, read_text(*arguments.chat.template_file))
                                           : ChatFormat(text_)),
      system_(arguments.chat.system) {
  set_reasoning(arguments.chat.reasoning.value_or("auto"));
  if (arguments.chat.reasoning_effort) variables_["reasoning_effort"] = *arguments.chat.reasoning_effort;
  prompt_for("Hello");
}

Conversation::Json Conversation::messages() const {
  Json all = turns_;
  if (system_) all.insert(all.begin(), make_message("system", *system_));
  return all;
}

ChatPrompt Conversation::prompt_for(std::string_view text) const {
  Json all = messages();
  all.push_back(make_message("user", text));
  return format_.prompt(all, variables_);
}

bool Conversation::answer(Engine& engine, std::string_view text) {
  unanswered_ = text;
  const ChatPrompt prompt = prompt_for(text);
  const int context = engine.capacity().context;
  if (std::ssize(prompt.tokens) > context) {
    throw ConversationError(fmt::format(
        "the context is full: the conversation has {} tokens, and -c is {}; /clear starts a new conversation",
        prompt.tokens.size(), context));
  }

  ReplyView view(text_.tokenizer, prompt.start, reply_.stop_strings);
  Request request = make_request(prompt.tokens, reply_, chat_sampling(text_.sampling), text_.tokenizer.stop_tokens());
  // `/clear` may keep the first turn, and after the last a template may drop this reply's thinking.
  if (!prompt.turn_ends.empty()) request.checkpoints = {prompt.turn_ends.front(), prompt.turn_ends.back()};
  const ReplySummary summary = run_reply(engine, std::move(request), [&](int32_t token) { return view.push(token); });
  view.finish();
  if (summary.reply_tokens > 0) {
    turns_.push_back(make_message("user", text));
    turns_.push_back(make_message("assistant", view.answer(), view.thinking()));
    unanswered_.reset();
  }
  report(summary, context, ContextUse::shown);
  return !summary.interrupted;
}

std::string Conversation::undo() {
  if (unanswered_) return *std::exchange(unanswered_, std::nullopt);
  if (turns_.empty()) fail("there is no message yet");
  std::string text = turns_[turns_.size() - 2]["content"];
  turns_.erase(turns_.end() - 2, turns_.end());
  return text;
}

void Conversation::clear() {
  turns_.clear();
  unanswered_.reset();
}

void Conversation::set_system(std::optional<std::string> text) { system_ = std::move(text); }

void Conversation::set_reasoning(std::string_view mode) {
  if (mode != "on" && mode != "off" && mode != "auto") fail("reasoning is on, off or auto, not '{}'", mode);
  variables_["enable_thinking"] = mode == "on";
  if (mode == "auto") variables_.erase("enable_thinking");
}

void Conversation::save(const std::filesystem::path& path) const {
  try {
    if (std::filesystem::exists(path)) read_saved_messages(path);
  } catch (const std::exception&) {
    fail("{} is not a saved conversation, so it is not replaced", path.string());
  }
  const Json saved{{kSavedFormatKey, kSavedFormat}, {"messages", messages()}};
  replace_file(std::filesystem::absolute(path), saved.dump(2) + "\n");
}

void Conversation::load(const std::filesystem::path& path) {
  std::optional<std::string> system;
  Json turns = Json::array();
  for (int number = 1; nlohmann::json message : read_saved_messages(path)) {
    const char* role = turns.size() % 2 == 0 ? "user" : "assistant";
    const auto text = [&](const char* key) {
      if (!message[key].is_string()) fail("message {} of {} has no text as its {}", number, path.string(), key);
      return message[key].get<std::string>();
    };
    if (!message.is_object()) fail("message {} of {} is not an object", number, path.string());
    if (number == 1 && text("role") == "system") {
      system = text("content");
    } else if (text("role") == role) {
      const bool has_thinking = !message["reasoning_content"].is_null();
      turns.push_back(make_message(role, text("content"), has_thinking ? text("reasoning_content") : ""));
    } else {
      fail("message {} of {} should be the {}'s", number, path.string(), role);
    }
    ++number;
  }
  if (turns.size() % 2 != 0) fail("{} should end with a reply", path.string());
  system_ = std::move(system);
  turns_ = std::move(turns);
  unanswered_.reset();
}

}  // namespace terrace::cli
