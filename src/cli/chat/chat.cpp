#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "base/error.h"
#include "cli/chat/conversation.h"
#include "cli/chat/keyboard.h"
#include "cli/chat/line_editor.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace terrace::cli {
namespace {

struct Chat {
  Conversation& conversation;
  Engine& engine;
  bool goes_on = true;
};

struct SlashCommand {
  std::string_view name, argument, help;
  void (*run)(Chat& chat, const std::string& argument);
};

void say(std::string_view line) { print_aside(harmless_line(line) + "\n"); }

/// No shell has seen it, so a leading ~ is still there.
std::filesystem::path typed_path(const std::string& text) {
  const char* home = std::getenv("HOME");
  return home != nullptr && text.starts_with("~/") ? home + text.substr(1) : text;
}

void show_help(Chat& chat, const std::string& argument);
void leave(Chat& chat, const std::string& /*argument*/) { chat.goes_on = false; }

/// `/think` and `/no_think` are left alone, since some models read them. One without help is a second name.
constexpr SlashCommand kSlashCommands[] = {
    {"/clear", "", "start a new conversation",
     [](Chat& chat, const std::string&) {
       chat.conversation.clear();
       say("This is a new conversation.");
     }},
    {"/retry", "", "answer your last message again",
     [](Chat& chat, const std::string&) { chat.conversation.answer(chat.engine, chat.conversation.undo()); }},
    {"/undo", "", "take back your last message and its reply",
     [](Chat& chat, const std::string&) {
       chat.conversation.undo();
       say("Your last message is taken back.");
     }},
    {"/system", "[TEXT]", "set the system message, or remove it",
     [](Chat& chat, const std::string& text) {
       chat.conversation.set_system(text.empty() ? std::nullopt : std::optional(text));
       say(text.empty() ? "There is now no system message." : "The system message is set.");
     }},
    {"/reasoning", "on|off|auto", "whether the model thinks before it answers",
     [](Chat& chat, const std::string& mode) {
       chat.conversation.set_reasoning(mode);
       say(fmt::format("Reasoning is {}.", mode));
     }},
    {"/save", "FILE", "write the conversation as JSON",
     [](Chat& chat, const std::string& file) {
       chat.conversation.save(typed_path(file));
       say(fmt::format("Saved {}.", file));
     }},
    {"/load", "FILE", "go on with a saved conversation",
     [](Chat& chat, const std::string& file) {
       chat.conversation.load(typed_path(file));
       say(fmt::format("Loaded {}. Your messages in it: {}.", file, chat.conversation.turns()));
     }},
    {"/help", "", "show this list", show_help},
    {"/?", "", "", show_help},
    {"/exit", "", "leave, as does Ctrl-D", leave},
    {"/quit", "", "", leave},
    {"/bye", "", "", leave},
};

constexpr std::pair<std::string_view, std::string_view> kKeyHelp[] = {
    {"Alt-Enter, \\ Enter", "start a new line in a message"},
    {"Up, Down, Ctrl-R", "recall or search earlier messages"},
    {"Ctrl-C", "stop a reply, or drop what you have typed"},
};

void show_help(Chat& /*chat*/, const std::string& /*argument*/) {
  const auto show = [](std::string_view call, std::string_view help) { say(fmt::format("  {:24}{}", call, help)); };
  for (const SlashCommand& command : kSlashCommands) {
    if (!command.help.empty()) show(fmt::format("{} {}", command.name, command.argument), command.help);
  }
  for (const auto& [keys, help] : kKeyHelp) show(keys, help);
}

/// False if `text` is a message, such as one that starts with a path.
bool run_slash_command(Chat& chat, std::string_view text) {
  const std::string_view name = text.substr(0, text.find_first_of(kWhiteSpace));
  const std::string argument(text.substr(std::min(text.size(), text.find_first_not_of(kWhiteSpace, name.size()))));
  const SlashCommand* command = std::ranges::find(kSlashCommands, name, &SlashCommand::name);
  if (command == std::end(kSlashCommands)) {
    const bool is_lone_word = argument.empty() && name.rfind('/') == 0;
    if (is_lone_word) fail("{} is not a command; /help lists them, and a space before it sends it as text", name);
    return false;
  }
  const bool is_optional = command->argument.starts_with('[');
  if (!is_optional && (argument.empty() != command->argument.empty() || argument.find('\n') != std::string::npos)) {
    fail("{} takes {}", name, command->argument.empty() ? "nothing after it" : command->argument);
  }
  command->run(chat, argument);
  return true;
}

/// A line, joined to the next if it ends in a backslash or was pasted with it. None at the end of the input.
std::optional<std::string> read_plain_message() {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::optional<std::string> message;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    const bool continues = line.ends_with('\\');
    if (continues) line.pop_back();
    message = message ? *message + "\n" + line : line;
    if (!continues && !(is_terminal(stdin) && Keyboard().is_ready())) break;
  }
  return message;
}

/// The input may be anyone's text, so it gets no command that reads or writes a file.
void chat_through_pipe(Chat& chat) {
  while (const std::optional<std::string> message = read_plain_message()) {
    const std::string_view text = trim_end(*message);
    if (text == "/exit") return;
    if (text == "/clear") {
      chat.conversation.clear();
    } else if (!text.empty() && !chat.conversation.answer(chat.engine, text)) {
      fail("interrupted");
    }
  }
}

void chat_in_terminal(Chat& chat, const std::filesystem::path& history_file) {
  std::vector<std::string> names;
  for (const SlashCommand& command : kSlashCommands) names.emplace_back(command.name);
  // With standard error sent elsewhere, there is nothing to draw on.
  std::optional<LineEditor> editor;
  if (is_terminal(stderr))
    editor.emplace(LineEditor::Options{history_file, names, [&] { return chat.engine.use_idle_time(); }});

  say("Ctrl-C stops a reply, Ctrl-D leaves, and /help lists the commands.");
  while (chat.goes_on) {
    std::fputs("\n", stderr);
    const std::optional<std::string> message = editor ? editor->read() : read_plain_message();
    if (!message) return;
    try {
      const std::string_view text = trim_end(*message);
      if (!text.empty() && !run_slash_command(chat, text)) chat.conversation.answer(chat.engine, text);
    } catch (const Error& error) {
      if (chat.engine.statistics().device_failed || !chat.engine.idle()) throw;
      warn(error.what());
    }
  }
}

}  // namespace

void run_chat(const Arguments& arguments) {
  EngineOptions options = arguments.engine;
  options.prefix_cache = true;
  const std::filesystem::path path = locate_model(arguments.model, options);
  const model::Checkpoint checkpoint(path, draft_head_of(options));
  Conversation conversation(load_text_assets(path), arguments);
  const std::unique_ptr<Engine> engine = load_engine(checkpoint, options);

  Chat chat{conversation, *engine};
  if (!is_terminal(stdin)) return chat_through_pipe(chat);
  if (arguments.model_is_default) say("This tiny model is only a first test; `terrace pull` lists better ones.");
  const bool keeps_history = !arguments.chat.no_history && !options.history_folder.empty();
  chat_in_terminal(chat, keeps_history ? options.history_folder / "chat-history" : "");
}

}  // namespace terrace::cli
