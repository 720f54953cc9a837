#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reply_text.h"
#include "text/reply_rules.h"

namespace terrace::cli {

/// Shows one reply as it comes: its thinking on standard error, its answer on standard output.
class ReplyView {
 public:
  /// Some templates open the thinking at the end of the prompt; other models open it themselves.
  ReplyView(const Tokenizer& tokenizer, ReplyStart start, const std::vector<std::string>& stop_strings);

  /// False once a stop string has come.
  bool push(int32_t token);
  void finish();

  const std::string& thinking() const { return thinking_.text; }
  const std::string& answer() const { return answer_.text; }

 private:
  /// The thinking or the answer, without the white space around it.
  struct Section {
    ReplyText stream;
    void (*show)(std::string_view);
    std::string text = {};
    size_t shown = 0;

    void add(std::string piece);
    void finish();
  };

  Section& current() { return is_thinking_ ? thinking_ : answer_; }

  std::optional<int32_t> start_, end_;
  bool is_thinking_;
  Section thinking_, answer_;
};

}  // namespace terrace::cli
