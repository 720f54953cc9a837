#include "text/reply/json_reader.h"

#include <fmt/core.h>

#include <charconv>
#include <utility>

#include "text/reply/look.h"
#include "text/unicode.h"

namespace terrace::reply {
namespace {

constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t/'";
constexpr std::string_view kEscapeLetters = "\"\\bfnrt/'";

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_in_word(char byte) {
  return is_digit(byte) || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || byte == '-' || byte == '+' || byte == '.';
}

/// A number in JSON's syntax that a double can hold.
bool is_number(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size()) return false;
  if (word.starts_with('-')) word.remove_prefix(1);
  if (!is_digit(word[0]) || (word[0] == '0' && word.size() > 1 && is_digit(word[1]))) return false;
  const size_t point = word.find('.');
  return point == std::string_view::npos || (point + 1 < word.size() && is_digit(word[point + 1]));
}

}  // namespace

void append_escaped(std::string& out, std::string_view text) {
  for (const char byte : text) {
    if (static_cast<uint8_t>(byte) >= 0x20 && byte != '"' && byte != '\\') {
      out += byte;
    } else if (const size_t known = kEscaped.find(byte); known != std::string_view::npos) {
      out += {'\\', kEscapeLetters[known]};
    } else {
      out += fmt::format("\\u{:04x}", static_cast<uint8_t>(byte));
    }
  }
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  append_escaped(json, text);
  return json + '"';
}

bool JsonReader::push(char byte, std::string& out) {
  if (quote_ != 0) {
    push_string(byte, out);
    return true;
  }
  if (!word_.empty() && is_in_word(byte)) {
    word_ += byte;
    return true;
  }
  end_word(out);
  return next_ != Next::kNothing && next_ != Next::kBroken && push_structure(byte, out);
}

bool JsonReader::push_structure(char byte, std::string& out) {
  const bool wants_value = next_ == Next::kValue || next_ == Next::kItem;
  if (is_space(byte)) {
    if (!closers_.empty()) gap_ += byte;
  } else if (byte == ',' && next_ == Next::kComma) {
    gap_ += byte;
    next_ = closers_.back() == '}' ? Next::kKey : Next::kItem;
  } else if (byte == ':' && next_ == Next::kColon) {
    out += std::exchange(gap_, {}) + byte;
    next_ = Next::kValue;
  } else if (may_close() && byte == closers_.back()) {
    std::erase(gap_, ',');
    out += std::exchange(gap_, {}) + byte;
    closers_.pop_back();
    end_value();
  } else if ((byte == '"' || byte == '\'') && (wants_value || next_ == Next::kKey)) {
    out += std::exchange(gap_, {}) + '"';
    quote_ = byte;
  } else if ((byte == '{' || byte == '[') && wants_value && closers_.size() < kMaxValueDepth) {
    out += std::exchange(gap_, {}) + byte;
    closers_ += byte == '{' ? '}' : ']';
    next_ = byte == '{' ? Next::kKey : Next::kItem;
  } else if (is_in_word(byte) && wants_value) {
    word_ = byte;
  } else {
    if (byte != '<') next_ = Next::kBroken;  // a closing tag may stand where brackets are missing
    return false;
  }
  return true;
}

void JsonReader::push_string(char byte, std::string& out) {
  if (!escape_.empty() && push_escape(byte, out)) return;
  if (byte == '\\') {
    escape_ = byte;
  } else if (byte == quote_) {
    write("", out);
    out += '"';
    quote_ = 0;
    if (next_ == Next::kKey) {
      next_ = Next::kColon;
    } else {
      end_value();
    }
  } else {
    write({&byte, 1}, out);
  }
}

/// False if the byte shows that there was no escape: the backslash then stands for itself, as in a Windows path.
bool JsonReader::push_escape(char byte, std::string& out) {
  if (const size_t known = kEscapeLetters.find(byte); escape_.size() == 1 && known != std::string_view::npos) {
    escape_.clear();
    write(kEscaped.substr(known, 1), out);
    return true;
  }
  const bool is_hex = is_digit(byte) || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'f');
  if (escape_.size() == 1 ? byte != 'u' : !is_hex) {
    write(std::exchange(escape_, {}), out);
    return false;
  }
  escape_ += byte;
  if (escape_.size() < 6) return true;
  int32_t code = 0;
  std::from_chars(escape_.data() + 2, escape_.data() + 6, code, 16);
  escape_.clear();
  if (code >> 10 == 0xDC00 >> 10) {
    code =
        high_surrogate_ == 0 ? 0xFFFD : 0x10000 + ((std::exchange(high_surrogate_, 0) & 0x3FF) << 10) + (code & 0x3FF);
  }
  const bool is_high = code >> 10 == 0xD800 >> 10;
  std::string character;
  if (!is_high) append_character(character, code);
  write(character, out);
  if (is_high) high_surrogate_ = code;
  return true;
}

void JsonReader::write(std::string_view characters, std::string& out) {
  if (std::exchange(high_surrogate_, 0) != 0) write(kReplacement, out);
  append_escaped(out, characters);
  if (closers_.empty()) text_ += characters;
}

void JsonReader::end_word(std::string& out) {
  if (word_.empty()) return;
  std::string word = std::exchange(word_, {});
  if (word == "True" || word == "False") word[0] |= 0x20;
  if (word == "None") word = "null";
  if (word == "true" || word == "false" || word == "null" || is_number(word)) {
    out += std::exchange(gap_, {}) + word;
    end_value();
  } else {
    next_ = Next::kBroken;
  }
}

bool JsonReader::finish(std::string& out) {
  end_word(out);
  if (quote_ != 0 || (next_ != Next::kNothing && !may_close())) return false;
  out.append(closers_.rbegin(), closers_.rend());
  return true;
}

std::optional<std::string> mend_json(std::string_view text) {
  JsonReader reader;
  std::string json;
  while (!text.empty() && reader.push(text.front(), json)) text.remove_prefix(1);
  if (text.find_first_not_of(kSpace) != std::string_view::npos || !reader.finish(json)) return std::nullopt;
  return json;
}

}  // namespace terrace::reply
