#include "text/control_tokens.h"

#include <algorithm>

#include "text/spellings.h"
#include "text/unicode.h"

namespace terrace {
namespace {

bool may_be_trimmed(char byte) { return static_cast<uint8_t>(byte) <= ' ' || static_cast<uint8_t>(byte) >= 0x80; }

}  // namespace

ControlTokens::ControlTokens(const Tokenizer& tokenizer) {
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.kind(token) != TokenKind::kControl || tokenizer.spelling(token).empty()) continue;
    controls_.push_back({std::string(tokenizer.spelling(token)), token});
  }
  std::ranges::stable_sort(controls_, {}, &Control::spelling);
}

ControlTokens::Match ControlTokens::at_start_of(std::string_view text) const {
  const auto spelling = [](const Control& control) -> std::string_view { return control.spelling; };
  const auto [agreeing, longest] = match_start<Control>(text, controls_, spelling);
  return {agreeing, longest != nullptr ? std::optional(longest->token) : std::nullopt};
}

std::string ControlTokens::disarm(std::string_view text) const {
  std::string marked;
  while (!text.empty()) {
    const auto [agreeing, token] = at_start_of(text);
    const bool is_unfinished = agreeing > 0 && (agreeing == text.size() || may_be_trimmed(text[agreeing]));
    const std::string_view character = text.substr(0, first_character(text).size);
    marked += character;
    if (token || is_unfinished || character == kControlMark) marked += kControlMark;
    text.remove_prefix(character.size());
  }
  return marked;
}

std::string ControlTokens::restore(std::string_view text) {
  std::string plain;
  for (size_t at = 0; (at = text.find(kControlMark)) != std::string_view::npos;) {
    const size_t kept = text.substr(at + kControlMark.size()).starts_with(kControlMark) ? kControlMark.size() : 0;
    plain += text.substr(0, at + kept);
    text.remove_prefix(at + kept + kControlMark.size());
  }
  return plain.append(text);
}

}  // namespace terrace
