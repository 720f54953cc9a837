#include "cli/chat/line_editor.h"

#include <histedit.h>

#include <algorithm>
#include <clocale>
#include <exception>
#include <map>
#include <utility>

#include "base/error.h"
#include "cli/chat/keyboard.h"
#include "cli/chat/line_history.h"
#include "cli/signal_watch.h"
#include "cli/terminal.h"
#include "text/unicode.h"

namespace terrace::cli {
namespace {

/// A terminal in this mode marks where pasted text starts and ends.
constexpr const char *kMarkPastes = "\033[?2004h", *kStopMarkingPastes = "\033[?2004l";
constexpr const char* kPasteStart = "\033[200~";
constexpr std::string_view kPasteEnd = "\033[201~";
/// A longer paste is shown as a label.
constexpr size_t kMostShownLines = 10, kMostShownBytes = 1000;

constexpr wchar_t kControlC = 3;
/// libedit's own end of a line cannot be called, so it is bound to this unused key, which the others then press.
constexpr const char *kSendKey = "\x1e", *kSendKeyName = "^^";

/// Keys that people expect, and libedit leaves unbound.
constexpr std::pair<const char*, const char*> kBindings[] = {
    {kSendKeyName, "ed-newline"},  {"^R", "em-inc-search-prev"},  {"^W", "ed-delete-prev-word"},
    {"\033[1~", "ed-move-to-beg"}, {"\033[4~", "ed-move-to-end"}, {"\033[3~", "ed-delete-next-char"},
    {"\033[1;5D", "ed-prev-word"}, {"\033[1;5C", "em-next-word"}, {"\033[1;3D", "ed-prev-word"},
    {"\033[1;3C", "em-next-word"},
};

bool is_line_end(wchar_t character) { return character == '\n' || character == '\r'; }

}  // namespace

class LineEditor::Session {
 public:
  explicit Session(Options options)
      : options_(std::move(options)),
        history_(options_.history_file),
        line_(el_init("terrace", stdin, stderr, stderr), el_end) {
    if (!line_) fail("cannot start the line editor");
    el_set(line(), EL_CLIENTDATA, this);
    el_set(line(), EL_EDITOR, "emacs");
    el_set(line(), EL_HIST, history, history_.lines());
    el_set(
        line(), EL_PROMPT, +[](EditLine*) { return "> "; });
    el_set(
        line(), EL_GETCFN, +[](EditLine* line, wchar_t* key) { return of(line).give_key(*key); });
    for (const auto& [key, action] : kBindings) el_set(line(), EL_BIND, key, action, nullptr);
    bind<&Session::enter>("terrace-enter", {"^J", "^M"});
    bind<&Session::break_line>("terrace-break-line", {"\033\n", "\033\r"});
    bind<&Session::cancel>("terrace-cancel", {"^C"});
    bind<&Session::complete>("terrace-complete", {"^I"});
    bind<&Session::paste>("terrace-paste", {kPasteStart});
    el_source(line(), nullptr);
  }

  std::optional<std::string> read() {
    interrupt_.take();
    const bool was_asked_to_leave = std::exchange(asked_to_leave_, false);
    cancelled_ = false;
    el_resize(line());
    // libedit would show the prompt first, and a Ctrl-D that came at once would be lost in the change of modes.
    el_set(line(), EL_PREP_TERM, 1);
    std::fputs(kMarkPastes, stderr);
    int count = 0;
    const char* typed = el_gets(line(), &count);
    std::fputs(kStopMarkingPastes, stderr);
    if (failure_) std::rethrow_exception(failure_);
    if (typed == nullptr) {
      std::fputs("\n", stderr);
      return std::nullopt;
    }
    const std::string text(trim_end(typed));
    if (!cancelled_) return text.empty() ? text : accept(text);
    if (!text.empty()) return "";
    if (was_asked_to_leave) return std::nullopt;
    asked_to_leave_ = true;
    print_aside("Ctrl-C again, or Ctrl-D, leaves.\n");
    return "";
  }

 private:
  /// What a key does. It returns one of libedit's CC_ codes.
  using Action = unsigned char (Session::*)();

  static Session& of(EditLine* line) {
    void* session = nullptr;
    el_get(line, EL_CLIENTDATA, &session);
    return *static_cast<Session*>(session);
  }

  EditLine* line() const { return line_.get(); }

  std::string_view before_cursor() const {
    const LineInfo& state = *el_line(line());
    return {state.buffer, state.cursor};
  }

  template <Action kAction>
  void bind(const char* name, std::initializer_list<const char*> keys) {
    el_set(
        line(), EL_ADDFN, name, "", +[](EditLine* line, int /*key*/) { return (of(line).*kAction)(); });
    for (const char* key : keys) el_set(line(), EL_BIND, key, name, nullptr);
  }

  /// Returns 1 with a key, 0 at the end of the input, and -1 on a failure, which cannot unwind through libedit.
  int give_key(wchar_t& key) try {
    const std::optional<wchar_t> next = wait_for_key();
    key = next.value_or(0);
    return next ? 1 : 0;
  } catch (...) {
    failure_ = std::current_exception();
    return -1;
  }

  std::optional<wchar_t> wait_for_key() {
    // Another thread may take a signal, and then only the clock ends the wait.
    constexpr std::chrono::milliseconds kPause(200);
    for (bool has_work = true; !interrupt_.take();) {
      if (resized_.take()) el_resize(line());
      if (resumed_.take()) redraw();
      if (keyboard_.is_ready(has_work ? std::chrono::milliseconds() : kPause)) return keyboard_.next();
      has_work = has_work && options_.use_idle_time();
    }
    return kControlC;
  }

  /// After Ctrl-Z the shell has had the terminal, and has set its own modes.
  void redraw() {
    el_set(line(), EL_PREP_TERM, 0);
    el_set(line(), EL_PREP_TERM, 1);
    std::fprintf(stderr, "%s\r\033[J", kMarkPastes);
    el_resize(line());
    el_set(line(), EL_REFRESH);
  }

  unsigned char insert(const std::string& text) {
    return text.empty() || el_insertstr(line(), text.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
  }

  unsigned char send() {
    el_push(line(), kSendKey);
    return CC_NORM;
  }

  /// Where a terminal does not mark a paste, its lines still come together.
  unsigned char enter() {
    const bool continues = before_cursor().ends_with('\\');
    if (keyboard_.is_ready()) return break_line();
    if (!continues) return send();
    el_deletestr(line(), 1);
    return break_line();
  }

  unsigned char break_line() { return insert("\n"); }

  unsigned char cancel() {
    cancelled_ = true;
    return send();
  }

  unsigned char complete() {
    const std::string start(before_cursor());
    std::optional<std::string> common;
    for (const std::string& command : options_.commands) {
      if (start.empty() || !command.starts_with(start)) continue;
      common = common ? std::string(command.begin(), std::ranges::mismatch(command, *common).in1) : command;
    }
    return insert(common ? common->substr(start.size()) : "\t");
  }

  unsigned char paste() {
    std::string text;
    for (wchar_t key = 0, line_end = 0; !text.ends_with(kPasteEnd);) {
      if (el_wgetc(line(), &key) != 1) return CC_EOF;
      if (key == kControlC && !keyboard_.is_ready()) return cancel();
      // The second half of a CR LF adds nothing.
      const bool is_second_half = is_line_end(key) && line_end != 0 && key != line_end;
      line_end = is_line_end(key) && !is_second_half ? key : 0;
      if (!is_second_half && key != 0) append_character(text, is_line_end(key) ? '\n' : key);
    }
    text.resize(text.size() - kPasteEnd.size());
    const size_t lines = 1 + std::ranges::count(trim_end(text), '\n');
    if (lines <= kMostShownLines && text.size() <= kMostShownBytes) return insert(text);
    const std::string label = fmt::format("[paste {}: {} line{}, {}]", pastes_.size() + 1, lines, lines > 1 ? "s" : "",
                                          format_bytes(std::ssize(text)));
    pastes_[label] = std::move(text);
    return insert(label);
  }

  /// Puts each paste in the place of its label. A label means nothing to a later run, so its line is not saved.
  std::string accept(const std::string& typed) {
    std::string text;
    for (std::string_view rest = typed; !rest.empty();) {
      const auto found =
          std::ranges::find_if(pastes_, [&](const auto& entry) { return rest.starts_with(entry.first); });
      text += found != pastes_.end() ? found->second : rest.substr(0, 1);
      rest.remove_prefix(found != pastes_.end() ? found->first.size() : 1);
    }
    history_.add(typed);
    if (text == typed) history_.save(typed);
    return text;
  }

  Options options_;
  LineHistory history_;
  Keyboard keyboard_;
  Interrupt interrupt_;
  SignalWatch<SIGWINCH> resized_;
  SignalWatch<SIGCONT> resumed_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_;
  std::map<std::string, std::string> pastes_;  ///< by their labels
  bool cancelled_ = false, asked_to_leave_ = false;
  std::exception_ptr failure_;
};

LineEditor::LineEditor(Options options) {
  // A model reads UTF-8, whatever the user's locale.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  session_ = std::make_unique<Session>(std::move(options));
}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() { return session_->read(); }

}  // namespace terrace::cli
