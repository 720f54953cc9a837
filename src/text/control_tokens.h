#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace terrace {

/// Tells a template's control tokens from the same spellings in the text that passed through it.
class ControlTokens {
 public:
  explicit ControlTokens(const Tokenizer& tokenizer);

  /// Puts a mark inside each control token's spelling, and inside each start of one that other text could complete.
  /// Doubled, the mark stands for itself.
  std::string disarm(std::string_view text) const;
  /// Undoes `disarm`.
  static std::string restore(std::string_view text);

  struct Match {
    size_t agreeing = 0;           ///< bytes that some spelling starts with
    std::optional<int32_t> token;  ///< the longest that is spelled in full
  };
  Match at_start_of(std::string_view text) const;

 private:
  struct Control {
    std::string spelling;
    int32_t token;
  };
  std::vector<Control> controls_;  ///< sorted by spelling
};

}  // namespace terrace
