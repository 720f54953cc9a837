#include "cli/chat/reply_view.h"

#include "cli/terminal.h"

namespace terrace::cli {

void ReplyView::Section::add(std::string piece) {
  if (text.empty()) piece.erase(0, piece.find_first_not_of(kWhiteSpace));
  text += piece;
  std::string ready(trim_end(std::string_view(text).substr(shown)));
  shown += ready.size();
  std::erase(ready, '\r');
  show(harmless(ready));
}

void ReplyView::Section::finish() {
  add(stream.finish());
  text.resize(shown);
  if (!text.empty()) show("\n");
}

ReplyView::ReplyView(const Tokenizer& tokenizer, ReplyStart start, const std::vector<std::string>& stop_strings)
    : start_(tokenizer.find(kThinkingOpen)),
      end_(tokenizer.find(kThinkingClose)),
      is_thinking_(end_ && start == ReplyStart::kThinking),
      thinking_{ReplyText(tokenizer), print_aside},
      answer_{ReplyText(tokenizer, stop_strings), print} {}

bool ReplyView::push(int32_t token) {
  if (is_thinking_ && token == end_) {
    thinking_.finish();
    is_thinking_ = false;
  } else if (token == start_ && thinking().empty() && answer().empty()) {
    is_thinking_ = true;
  } else {
    current().add(current().stream.push(token));
  }
  return !answer_.stream.stopped();
}

void ReplyView::finish() { current().finish(); }

}  // namespace terrace::cli
