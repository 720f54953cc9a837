#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "engine/engine.h"
#include "text/chat_format.h"

namespace terrace::cli {

/// The messages of a chat. Each turn's prompt is the whole of them, so a reply depends on their text alone.
class Conversation {
 public:
  /// Fails now, before the weights load, if the template cannot render a first turn.
  Conversation(TextAssets text, const Arguments& arguments);

  /// Shows the reply to `text`, and its speed. False if Ctrl-C stopped it.
  bool answer(Engine& engine, std::string_view text);
  /// Takes back the last message and any reply to it, and returns the message.
  std::string undo();
  void clear();

  /// Empty for none.
  void set_system(std::optional<std::string> text);
  /// `on`, `off` or `auto`.
  void set_reasoning(std::string_view mode);

  /// Replaces no file but one that it wrote.
  void save(const std::filesystem::path& path) const;
  void load(const std::filesystem::path& path);

  int64_t turns() const { return std::ssize(turns_) / 2; }

 private:
  using Json = nlohmann::ordered_json;

  Json messages() const;
  ChatPrompt prompt_for(std::string_view text) const;

  const ReplyArguments& reply_;
  TextAssets text_;
  ChatFormat format_;
  Json variables_ = Json::object();
  std::optional<std::string> system_;
  Json turns_ = Json::array();             ///< the user's messages and the replies, by turns
  std::optional<std::string> unanswered_;  ///< a message that was refused, or stopped before its reply began
};

}  // namespace terrace::cli
