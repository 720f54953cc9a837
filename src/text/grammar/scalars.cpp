#include "text/grammar/scalars.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/grammar/pattern.h"
#include "text/reply_rules.h"
#include "text/unicode.h"

namespace terrace::grammar {
namespace {

/// These keep a model from filling its reply with digits or spaces. A longer bound or constant brings its own digits.
constexpr size_t kMaxDigits = 20;
constexpr int kMaxIndent = 64;

struct Decimal {
  explicit Decimal(std::string_view text) : negative(text.starts_with('-')) {
    text.remove_prefix(negative);
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(std::min(whole.size() + 1, text.size()));
    is_zero = text == "0";
    negative &= !is_zero;
  }

  bool negative, is_zero = false;
  std::string_view whole, fraction;  ///< no zero ends the fraction
};

int compare(int a, int b) { return int{a > b} - int{a < b}; }

/// Of the numbers in JSON's syntax, those whose part before any exponent is within the bound.
Language within(const Bound& bound, Effort& effort) {
  enum Part { kWhole, kDecimals, kExponent };
  const Decimal limit(bound.decimal);
  const int whole = static_cast<int>(limit.whole.size()), decimals = static_cast<int>(limit.fraction.size());
  // `order` compares the digits so far with the limit's.
  return explore(std::array<int, 4>{}, effort, [&](const std::array<int, 4>& state, auto move) {
    const auto [negative, part, digits, order] = state;
    if (part == kExponent) {
      move(0, 127, state);
      return order != 0;
    }
    const int so_far = part == kWhole && digits != whole ? compare(digits, whole) : order;
    const int magnitude = so_far == 0 && (part == kWhole ? 0 : digits) < decimals ? -1 : so_far;
    const int signed_order = negative ? -magnitude : magnitude;
    const int verdict = (negative != 0) == limit.negative || limit.is_zero ? signed_order : negative ? -1 : 1;
    const bool fits = verdict == 0 ? !bound.exclusive : (verdict < 0) == bound.upper;

    if (part == kWhole && digits == 0) move('-', '-', {1, kWhole, 0, 0});
    if (part == kWhole) move('.', '.', {negative, kDecimals, 0, so_far});
    const std::string_view theirs = part == kWhole ? limit.whole : limit.fraction;
    const int count = std::min(digits + 1, part == kWhole ? whole + 1 : decimals);
    for (int digit = '0'; digit <= '9'; ++digit) {
      const int next = order != 0 ? order : compare(digit, digits < std::ssize(theirs) ? theirs[digits] : '0');
      move(digit, digit, {negative, part, part == kDecimals && next != 0 ? 0 : count, next});
    }
    move('E', 'e', {0, kExponent, 0, fits});
    return fits;
  });
}

/// Of the numbers in JSON's syntax with no exponent, the multiples of `divisor`.
Language multiples(const std::string& divisor, Effort& effort) {
  const Decimal unit(divisor);
  const std::string digits = std::string(unit.whole).append(unit.fraction);
  const int places = static_cast<int>(unit.fraction.size());
  int modulus = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), modulus);
  if (modulus == 0 || std::cmp_greater(modulus, kMaxAutomatonStates)) {
    fail("\"multipleOf\" is not supported with so many digits: {:.100}", divisor);
  }
  // A remainder, and the number of decimals, or -1 before the point.
  return explore(std::pair(0, -1), effort, [&](std::pair<int, int> state, auto move) {
    auto [remainder, decimals] = state;
    if (decimals < 0) move('-', '-', state);
    if (decimals < 0) move('.', '.', {remainder, 0});
    if (decimals == places) move('0', '0', state);
    for (int digit = 0; digit <= 9 && decimals < places; ++digit) {
      move('0' + digit, '0' + digit, {(10 * remainder + digit) % modulus, decimals < 0 ? -1 : decimals + 1});
    }
    for (decimals = std::max(decimals, 0); decimals < places; ++decimals) remainder = 10 * remainder % modulus;
    return remainder == 0;
  });
}

std::string number_syntax(const Shape& shape) {
  size_t whole = kMaxDigits, decimals = kMaxDigits;
  // An exponent may shrink a number if all between it and zero fits, and grow it if only its sign matters.
  bool may_shrink = shape.divisors.empty(), may_grow = may_shrink;
  const auto make_room = [&](const Decimal& number) {
    whole = std::max(whole, number.whole.size());
    decimals = std::max(decimals, number.fraction.size());
  };
  for (const Bound& bound : shape.bounds) {
    const Decimal limit(bound.decimal);
    make_room(limit);
    may_shrink &= limit.is_zero || limit.negative != bound.upper;
    may_grow &= limit.is_zero;
  }
  if (shape.literals) {
    for (const Literal& literal : *shape.literals) make_room(Decimal(literal.type & kNumber ? literal.text : ""));
  }
  const std::string integer = fmt::format(R"(^-?(0|[1-9]\d{{0,{}}}))", whole - 1);
  if ((shape.types & kFraction) == 0) return integer + "$";
  const char* exponent = may_grow ? R"(([eE][+-]?\d\d?)?)" : may_shrink ? R"(([eE]-\d\d?)?)" : "";
  return fmt::format(R"({}(\.\d{{1,{}}})?{}$)", integer, decimals, exponent);
}

}  // namespace

Scalars::Scalars(Network& network, Effort& effort) : network_(network), effort_(effort), line_break_(network.add()) {
  const Language& line_break = pattern(fmt::format("^\n[ \t]{{0,{}}}$", kMaxIndent));
  network_.skip(network_.spell(line_break_, line_break, Spelling::kUtf8), kReturn);
}

const Language& Scalars::pattern(const std::string& source) {
  effort_.spend(1 + source.size() / 16);
  const auto known = patterns_.find(source);
  return known != patterns_.end() ? known->second : patterns_[source] = compile_pattern(source, effort_);
}

const Language& Scalars::pattern_of(const Shape& shape, const std::string& source) try {
  return pattern(source);
} catch (const Error&) {
  if (shape.strict) throw;
  return pattern("");
}

const Language& Scalars::numbers(const Shape& shape) {
  const std::string syntax = number_syntax(shape);
  std::string name = syntax;
  for (const Bound& bound : shape.bounds) name += fmt::format(" {} {} {}", bound.decimal, bound.upper, bound.exclusive);
  for (const std::string& divisor : shape.divisors) name += " /" + divisor;
  effort_.spend(name.size() + (shape.literals ? shape.literals->size() / 8 : 0));
  if (const auto known = numbers_.find(name); known != numbers_.end()) return known->second;
  Language language = pattern(syntax);
  for (const Bound& bound : shape.bounds) language = intersection(language, within(bound, effort_), effort_);
  for (const std::string& divisor : shape.divisors) {
    language = intersection(language, multiples(divisor, effort_), effort_);
  }
  return numbers_[name] = std::move(language);
}

Node Scalars::number(const Shape& shape) {
  const Language& language = numbers(shape);
  Node& rule = number_rules_[&language];
  if (rule == kReturn) network_.skip(network_.spell(rule = network_.add(), language, Spelling::kUtf8), kReturn);
  return rule;
}

/// The one kind of string in which any character may be escaped, in any of JSON's ways.
Node Scalars::any_json_string(const Extent& extent) {
  const Language& character = pattern(fmt::format(
      R"(^([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u([0-9a-cefA-CEF]{0}{{3}}|[dD]([0-7]|[89abAB]{0}{0}\\u[dD][c-fC-F]){0}{0}))$)",
      "[0-9a-fA-F]"));
  const Node rule = network_.add();
  if (extent.most && *extent.most < extent.least) return rule;
  network_.skip(network_.spell(network_.count_one(rule, extent), character, Spelling::kUtf8), rule);
  network_.skip(network_.count_is_enough(rule, extent), kReturn);
  return rule;
}

Node Scalars::string(const Shape& shape, Spelling spelling, const Language* within) {
  Extent extent{shape.min_length, shape.max_length};
  std::string name =
      fmt::format("{} {} {} {}", static_cast<int>(spelling), shape.strict, extent.least, extent.most.value_or(-1));
  for (const std::string& source : shape.patterns) name += fmt::format(" {} {}", source.size(), source);
  Node unshared = kReturn;
  Node& rule = within ? unshared : string_rules_[name];
  if (rule != kReturn) return rule;
  const bool is_free = shape.patterns.empty() && !within;
  if (is_free && spelling == Spelling::kJson) return rule = any_json_string(extent);

  // Lengths are reckoned in the language, so it must hold only what can be spelled.
  const std::string unspelled(spelling == Spelling::kJson ? R"([\x00-\x07\v\x0e-\x1f])" : kValueClose);
  Language language = complement(pattern(R"([\ud800-\udfff]|)" + unspelled), effort_);
  for (const std::string& source : shape.patterns)
    language = intersection(language, pattern_of(shape, source), effort_);
  if (within) language = intersection(language, *within, effort_);
  if (!is_free) language = intersection(language, at_least(std::exchange(extent.least, 0), effort_), effort_);
  network_.skip(network_.spell(rule = network_.add(), language, spelling, extent), kReturn);
  return rule;
}

bool Scalars::fits(const Shape& shape, const Literal& literal) {
  if (literal.type & kNumber) {
    return (shape.bounds.empty() && shape.divisors.empty()) || numbers(shape).contains(literal.text);
  }
  if (literal.type != kString) return true;
  effort_.spend(literal.text.size() * (1 + shape.patterns.size()));
  const size_t length = count_characters(literal.text);
  const auto matches = [&](const std::string& source) { return pattern_of(shape, source).contains(literal.text); };
  return length >= shape.min_length && length <= shape.max_length.value_or(length) &&
         std::ranges::all_of(shape.patterns, matches);
}

Node Scalars::gap(Node from) {
  const Node to = network_.maybe(from, " ");
  network_.skip(network_.call(from, line_break_), to);
  return to;
}

}  // namespace terrace::grammar
