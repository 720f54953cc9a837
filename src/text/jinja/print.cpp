#include "text/jinja/print.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace terrace::jinja {
namespace {

/// fmt agrees with Python on the shortest digits and on when to use an exponent.
std::string float_text(double value) {
  spend(4);
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == npos ? text + ".0" : text;
}

/// Writes `text`, with each character for which `escape` returns something replaced by that.
template <class Escape>
void print_escaped(TextBuilder& out, std::string_view text, Escape escape) {
  spend_scanning(text);
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = first_character(text.substr(at));
    if (const std::string escaped = next.valid() ? escape(next.code) : ""; !escaped.empty()) {
      out << text.substr(done, at - done) << escaped;
      done = at + next.size;
    }
    at += next.size;
  }
  out << text.substr(done);
}

std::string short_escape(int32_t code, char quote) {
  switch (code) {
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    case '\\': return "\\\\";
    default: return code == quote ? std::string{'\\', quote} : "";
  }
}

bool is_printable(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

void print_repr(TextBuilder& out, const Value& value) {
  if (value.is_undefined()) {
    out << "Undefined";
  } else if (value.is_string()) {
    const std::string_view text = value.string();
    const std::string_view quote = text.find('\'') != npos && text.find('"') == npos ? "\"" : "'";
    print_escaped(out << quote, text, [&](int32_t code) {
      std::string escaped = short_escape(code, quote[0]);
      if (!escaped.empty() || is_printable(code)) return escaped;
      if (code < 0x100) return fmt::format("\\x{:02x}", code);
      return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    });
    out << quote;
  } else {
    print(out, value);
  }
}

void print_list(TextBuilder& out, const List& items, bool tuple) {
  out << (tuple ? "(" : "[");
  for (const Value& item : items) print_repr(out << (&item == items.data() ? "" : ", "), item);
  out << (!tuple ? "]" : items.size() == 1 ? ",)" : ")");
}

void print_dict(TextBuilder& out, const Dict& entries) {
  out << "{";
  for (const auto& entry : entries) {
    print_repr(out << (&entry == entries.data() ? "" : ", "), entry.first);
    print_repr(out << ": ", entry.second);
  }
  out << "}";
}

class JsonWriter {
 public:
  JsonWriter(TextBuilder& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, size_t level) {
    if (value.is_string()) {
      write_string(value.string());
    } else if (value.is_list()) {
      write_all("[", value.list(), "]", level, [&](const Value& item) { write(item, level + 1); });
    } else if (value.is_dict()) {
      const Value ordered = style_.sort_keys ? sorted_by_key(value.dict()) : value;
      write_all("{", ordered.dict(), "}", level, [&](const auto& entry) {
        write_string(entry.first.is_string() ? entry.first.string() : std::string_view(scalar(entry.first)));
        out_ << style_.key_separator;
        write(entry.second, level + 1);
      });
    } else {
      out_ << scalar(value);
    }
  }

 private:
  static Value sorted_by_key(Dict entries) {
    std::ranges::stable_sort(entries, is_less, &Dict::value_type::first);
    return entries;
  }

  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.type() == Type::kBoolean) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.fail_as("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return std::string(to_string(value).string());
  }

  void write_string(std::string_view text) {
    print_escaped(out_ << "\"", text, [&](int32_t code) -> std::string {
      if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
      std::string escaped = short_escape(code, '"');
      if (!escaped.empty() || (code >= ' ' && (code < 0x7F || !style_.ascii))) return escaped;
      if (code == first_character(kControlMark).code) return escaped;
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    });
    out_ << "\"";
  }

  template <class Items, class WriteItem>
  void write_all(const char* open, const Items& items, const char* close, size_t level, WriteItem write_item) {
    out_ << open;
    for (const auto& item : items) {
      if (&item != items.data()) out_ << style_.item_separator;
      break_line(level + 1);
      write_item(item);
    }
    if (!items.empty()) break_line(level);
    out_ << close;
  }

  void break_line(size_t level) {
    if (style_.indent) (out_ << "\n").repeat(*style_.indent, level);
  }

  TextBuilder& out_;
  const JsonStyle& style_;
};

const Value& format_field(std::string_view field, const Arguments& arguments, size_t& next) {
  for (const auto& [name, value] : arguments.named) {
    spend_copying(field);
    if (name == field) return value;
  }
  size_t index = field.empty() ? next++ : npos;
  const char* end = field.data() + field.size();
  if (std::from_chars(field.data(), end, index).ptr != end || index >= arguments.positional.size()) {
    fail("the format field '{{{:.80}}}' is unsupported or has no argument", field);
  }
  return arguments.positional[index];
}

}  // namespace

void print(TextBuilder& out, const Value& value) {
  switch (value.type()) {
    case Type::kUndefined: break;
    case Type::kNone: out << "None"; break;
    case Type::kBoolean: out << (value.is_true() ? "True" : "False"); break;
    case Type::kInteger: out << std::to_string(value.integer()); break;
    case Type::kUnsigned: out << std::to_string(value.as_unsigned()); break;
    case Type::kFloat: out << float_text(value.number()); break;
    case Type::kString:
    case Type::kMarkup: out << value.string(); break;
    case Type::kList:
    case Type::kTuple:
    case Type::kGenerator: print_list(out, value.list(), value.type() == Type::kTuple); break;
    case Type::kDict: print_dict(out, value.dict()); break;
    case Type::kObject: out << "<" << value.type_name() << ">"; break;
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  TextBuilder out;
  print(out, value);
  return out.take();
}

std::string format_percent(std::string_view pattern, const Value& values) {
  const List items = values.type() == Type::kTuple ? values.list() : List{values};
  spend(items.size());
  TextBuilder out;
  size_t used = 0;
  for (size_t at = pattern.find('%'); at != npos; at = pattern.find('%')) {
    out << pattern.substr(0, at);
    const std::string_view field = pattern.substr(at, 2);
    pattern.remove_prefix(at + field.size());
    if (field == "%%") {
      out << "%";
    } else if (used == items.size()) {
      fail("the format string needs more than {} arguments", used);
    } else if (field == "%s") {
      print(out, items[used++]);
    } else if (field == "%r") {
      print_repr(out, items[used++]);
    } else if (field == "%d") {
      print(out, truncate(items[used++]));
    } else {
      fail("unsupported format '{}'", field);
    }
  }
  if (used != items.size()) fail("the format string uses {} of {} arguments", used, items.size());
  return (out << pattern).take();
}

std::string format_braces(std::string_view pattern, const Arguments& arguments) {
  spend_scanning(pattern);
  TextBuilder out;
  size_t next = 0;
  for (size_t at = pattern.find_first_of("{}"); at != npos; at = pattern.find_first_of("{}")) {
    out << pattern.substr(0, at);
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      out << pattern.substr(0, 1);
      pattern.remove_prefix(2);
      continue;
    }
    const size_t close = pattern.find('}');
    if (close == 0 || close == npos) fail("the format string has an unmatched brace");
    print(out, format_field(pattern.substr(1, close - 1), arguments, next));
    pattern.remove_prefix(close + 1);
  }
  return (out << pattern).take();
}

std::string to_json(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  JsonWriter(out, style).write(value, 0);
  return out.take();
}

}  // namespace terrace::jinja
