#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace terrace::jinja {
namespace {

using enum Token::Kind;

constexpr size_t kMaxNameBytes = 256;
constexpr std::string_view kLongSymbols[] = {"**", "//", "==", "!=", "<=", ">="};
constexpr std::string_view kShortSymbols = "+-*/%~<>=.,:|()[]{}";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    for (size_t tag = find_tag(); tag != npos; tag = find_tag()) {
      const char kind = rest_[tag + 1];
      open_tag(tag);
      if (kind == '#') {
        skip_comment();
      } else if (kind == '{') {
        read_tag(kOutputStart, kOutputEnd, "}}");
      } else if (const auto word = after_word(rest_, "raw")) {
        read_raw(*word);
      } else {
        read_tag(kBlockStart, kBlockEnd, "%}");
      }
    }
    emit_text(rest_);
    advance(rest_.size());
    emit(kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const { fail("line {}: {}", line_, problem); }

  void emit(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  void emit_text(std::string_view text) {
    if (!text.empty()) emit(kText, text);
  }

  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view advance(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view text) { return rest_.starts_with(text) && !advance(text.size()).empty(); }
  void skip_to(std::string_view tail) { advance(rest_.size() - tail.size()); }
  void skip_spaces() { skip_to(strip_left(rest_)); }

  size_t find_tag() const {
    for (size_t at = rest_.find('{'); at != npos; at = rest_.find('{', at + 1)) {
      if (peek(at + 1) == '{' || peek(at + 1) == '%' || peek(at + 1) == '#') return at;
    }
    return npos;
  }

  /// Emits the text before the tag at offset `tag`, and moves past the tag's opening.
  void open_tag(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    const char sign = peek(tag + 2);
    if (sign == '-') {
      text = strip_right(text);
    } else if (sign != '+' && peek(tag + 1) != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size();
      const bool starts_line = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && strip_left(text.substr(line_start)).empty()) text = text.substr(0, line_start);
    }
    emit_text(text);
    advance(tag + (sign == '-' || sign == '+' ? 3 : 2));
  }

  /// Moves past `closing` and the white space that it removes, if it comes next.
  bool close_tag(std::string_view closing) {
    const bool block = closing != "}}";
    const char sign = peek() == '-' || (peek() == '+' && block) ? peek() : '\0';
    if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(closing)) return false;
    advance(closing.size() + (sign != '\0' ? 1 : 0));
    if (sign == '-') skip_spaces();
    if (sign == '\0' && block) accept("\n");
    return true;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == npos) reject("a comment is never closed");
    advance(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    close_tag("#}");
  }

  /// If the inside of a block tag is just `word`, the text from the tag's closing on.
  static std::optional<std::string_view> after_word(std::string_view inside, std::string_view word) {
    inside = strip_left(inside);
    if (!inside.starts_with(word)) return std::nullopt;
    inside = strip_left(inside.substr(word.size()));
    const bool closes = inside.starts_with("%}") || inside.starts_with("-%}") || inside.starts_with("+%}");
    return closes ? std::optional(inside) : std::nullopt;
  }

  void read_raw(std::string_view closing) {
    skip_to(closing);
    if (!accept("%}")) close_tag("%}");  // Jinja keeps the line break after this one tag
    for (size_t tag = rest_.find("{%"); tag != npos; tag = rest_.find("{%", tag + 2)) {
      const size_t inside = tag + (peek(tag + 2) == '-' || peek(tag + 2) == '+' ? 3 : 2);
      if (const auto end = after_word(rest_.substr(inside), "endraw")) {
        open_tag(tag);
        skip_to(*end);
        close_tag("%}");
        return;
      }
    }
    reject("'raw' is never closed");
  }

  void read_tag(Token::Kind start, Token::Kind end, std::string_view closing) {
    emit(start, start == kOutputStart ? "{{" : "{%");
    int open_braces = 0;
    for (skip_spaces(); open_braces > 0 || !close_tag(closing); skip_spaces()) {
      if (rest_.empty()) reject(fmt::format("'{}' is missing", closing));
      if (peek() == '\'' || peek() == '"') {
        read_string();
      } else if (is_digit(peek())) {
        read_number();
      } else if (is_name_part(peek())) {
        read_name();
      } else {
        open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
        read_symbol();
      }
    }
    emit(end, closing);
  }

  void read_name() {
    const size_t size = std::ranges::find_if_not(rest_, is_name_part) - rest_.begin();
    if (size > kMaxNameBytes) reject(fmt::format("a name is longer than {} characters", kMaxNameBytes));
    emit(kName, advance(size));
  }

  void read_symbol() {
    if (std::ranges::count(kLongSymbols, rest_.substr(0, 2)) != 0) return emit(kSymbol, advance(2));
    if (kShortSymbols.find(peek()) == npos) reject(fmt::format("unexpected character '{}'", leading_character(rest_)));
    emit(kSymbol, advance(1));
  }

  size_t digits_end(size_t at) const {
    while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
    return at;
  }

  void read_number() {
    const size_t whole = digits_end(0);
    size_t end = whole;
    const bool is_index = tokens_.back().kind == kSymbol && tokens_.back().text == ".";  // as in `pair.0.1`
    if (!is_index && peek(end) == '.' && is_digit(peek(end + 1))) end = digits_end(end + 1);
    if (!is_index && (peek(end) == 'e' || peek(end) == 'E')) {
      const size_t exponent = end + (peek(end + 1) == '+' || peek(end + 1) == '-' ? 2 : 1);
      if (is_digit(peek(exponent))) end = digits_end(exponent);
    }
    emit(end == whole ? kInteger : kFloat, advance(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const std::string_view quote = advance(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) reject("a string is never closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += advance(1);
      }
    }
    emit(kString, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"", kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (accept("\n")) return;
    if (const size_t index = kLetters.find(peek()); index != npos) {
      text += kMeanings[index];
      advance(1);
    } else if (const size_t width = accept("x") ? 2 : accept("u") ? 4 : accept("U") ? 8 : 0; width != 0) {
      read_code(text, 16, width, width);
    } else if (peek() >= '0' && peek() <= '7') {
      read_code(text, 8, 1, 3);
    } else {
      text += '\\';
    }
  }

  void read_code(std::string& text, int base, size_t fewest, size_t most) {
    const std::string_view digits = rest_.substr(0, most);
    uint32_t code = 0;
    const size_t size = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
    if (size < fewest || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) reject("a string has an invalid escape");
    append_character(text, static_cast<int32_t>(code));
    advance(size);
  }

  std::string_view source_, rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("it has {} bytes, and the limit is {}", source.size(), kMaxSourceBytes);
  if (const size_t valid = valid_prefix(source); valid != source.size()) fail("byte {} is not UTF-8", valid);
  std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace terrace::jinja
