#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/collections.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace terrace::jinja {
namespace {

constexpr int64_t kNoLimit = -1;

enum Side { kLeft = 1, kRight = 2, kBoth = 3 };

template <Side side>
Value strip(const Value& subject, const Arguments& arguments) {
  const auto [chars] = arguments.bind("chars");
  const auto characters = chars.given() && !chars.is_none() ? std::optional(chars.string()) : std::nullopt;
  std::string_view text = subject.string();
  if ((side & kLeft) != 0) text = strip_left(text, characters);
  if ((side & kRight) != 0) text = strip_right(text, characters);
  return {std::string(text), subject.type()};
}

template <Side from>
Value split_method(const Value& subject, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind("sep", "maxsplit");
  const auto facing = [](const Value& text) { return from == kLeft ? text : Value(reversed(text.string())); };
  const int64_t limit = most.value_or(kNoLimit).integer();
  List parts = separator.given() && !separator.is_none()
                   ? split(facing(subject).string(), facing(separator).string(), limit)
                   : split_words(facing(subject).string(), limit);
  if (from == kRight) std::ranges::reverse(parts);
  for (Value& part : parts) part = facing(part);
  return parts;
}

Value splitlines(const Value& subject, const Arguments& arguments) {
  return split_lines(subject.string(), arguments.bind("keepends")[0].is_true());
}

template <Side side>
bool has_end(std::string_view text, std::string_view end) {
  spend_copying(end);
  return side == kLeft ? text.starts_with(end) : text.ends_with(end);
}

template <Side side>
Value has_any_end(const Value& subject, const Arguments& arguments) {
  const auto [ends] = arguments.bind("affix");
  const auto matches = [&](const Value& end) { return has_end<side>(subject.string(), end.string()); };
  return ends.type() == Type::kTuple ? std::ranges::any_of(ends.list(), matches) : matches(ends);
}

template <Side side>
Value remove_end(const Value& subject, const Arguments& arguments) {
  const auto [end] = arguments.bind("affix");
  const std::string_view text = subject.string();
  const size_t cut = has_end<side>(text, end.string()) ? end.string().size() : 0;
  return text.substr(side == kLeft ? cut : 0, text.size() - cut);
}

template <Case style>
Value change_case_of(const Value& subject, const Arguments& arguments) {
  arguments.bind();
  return change_case(subject.string(), style);
}

Value replace_method(const Value& subject, const Arguments& arguments) {
  const auto [old, with, count] = arguments.bind("old", "new", "count");
  return replace(subject.string(), old.string(), with.string(), count.value_or(kNoLimit).integer());
}

Value find(const Value& subject, const Arguments& arguments) {
  const size_t at = find_text(subject.string(), arguments.bind("sub")[0].string());
  return at == std::string_view::npos ? -1 : static_cast<int64_t>(count_characters(subject.string().substr(0, at)));
}

Value rfind(const Value& subject, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("sub");
  const int64_t after = find(reversed(subject.string()), {{reversed(wanted.string())}, {}}).integer();
  return after < 0 ? after : length(subject) - after - length(wanted);
}

Value count_text(const Value& subject, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("sub");
  if (wanted.string().empty()) return length(subject) + 1;
  return int64_t{std::ssize(split(subject.string(), wanted.string(), kNoLimit)) - 1};
}

Value join_with(const Value& subject, const Arguments& arguments) {
  const Value items = elements(arguments.bind("iterable")[0]);
  TextBuilder out;
  for (const Value& item : items.list()) out << (&item == items.list().data() ? "" : subject.string()) << item.string();
  return out.take();
}

Value format_with(const Value& subject, const Arguments& arguments) {
  return format_braces(subject.string(), arguments);
}

Value entries(const Value& subject, const Arguments&) { return entry_tuples(subject.dict()); }
Value keys(const Value& subject, const Arguments&) { return elements(subject); }
Value copy(const Value& subject, const Arguments&) { return subject; }

Value values(const Value& subject, const Arguments&) {
  List result;
  for (const auto& entry : subject.dict()) result.push_back(entry.second);
  return result;
}

Value get(const Value& subject, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  const Value* found = find_entry(subject.dict(), key);
  return found != nullptr ? *found : fallback.value_or(Value::none());
}

Value index(const Value& subject, const Arguments& arguments) {
  const Value wanted = arguments.bind("value")[0];
  const auto found = std::ranges::find_if(subject.list(), [&](const Value& item) { return is_equal(item, wanted); });
  if (found == subject.list().end()) fail("the value is not in the list");
  return int64_t{found - subject.list().begin()};
}

Value count_items(const Value& subject, const Arguments& arguments) {
  const Value wanted = arguments.bind("value")[0];
  return int64_t{std::ranges::count_if(subject.list(), [&](const Value& item) { return is_equal(item, wanted); })};
}

}  // namespace

// As in transformers' sandbox, there are no methods that change a list or a mapping.
Builtin find_method(const Value& subject, std::string_view name) {
  static const BuiltinTable of_strings = {
      {"strip", strip<kBoth>},
      {"lstrip", strip<kLeft>},
      {"rstrip", strip<kRight>},
      {"split", split_method<kLeft>},
      {"rsplit", split_method<kRight>},
      {"splitlines", splitlines},
      {"startswith", has_any_end<kLeft>},
      {"endswith", has_any_end<kRight>},
      {"removeprefix", remove_end<kLeft>},
      {"removesuffix", remove_end<kRight>},
      {"lower", change_case_of<Case::kLower>},
      {"upper", change_case_of<Case::kUpper>},
      {"capitalize", change_case_of<Case::kCapitalized>},
      {"title", change_case_of<Case::kTitle>},
      {"replace", replace_method},
      {"find", find},
      {"rfind", rfind},
      {"count", count_text},
      {"join", join_with},
      {"format", format_with},
  };
  static const BuiltinTable of_dicts = {
      {"items", entries}, {"keys", keys}, {"values", values}, {"get", get}, {"copy", copy}};
  static const BuiltinTable of_lists = {{"index", index}, {"count", count_items}, {"copy", copy}};
  if (subject.is_string()) return find_in(of_strings, name);
  if (subject.is_dict()) return find_in(of_dicts, name);
  return subject.is_list() ? find_in(of_lists, name) : nullptr;
}

}  // namespace terrace::jinja
