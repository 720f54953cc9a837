#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/bpe.h"
#include "text/byte_symbols.h"
#include "text/spellings.h"
#include "text/splitter.h"
#include "text/unicode.h"

namespace terrace {
namespace {

constexpr size_t kMaxInputBytes = size_t{256} << 20;
constexpr size_t kMaxSpecialBytes = 1024;

/// Files name one end token, but a model ends a reply with any of these that it has.
constexpr std::string_view kStopSpellings[] = {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>",
                                               "<|eom_id|>"};

bool is_special(TokenKind kind) { return kind == TokenKind::kControl || kind == TokenKind::kUserDefined; }

Vocabulary validated(Vocabulary vocabulary) {
  const size_t size = vocabulary.tokens.size();
  if (size == 0 || size > kMaxTokens) fail("the tokenizer has {} tokens, and needs 1 to {}", size, kMaxTokens);
  if (vocabulary.merges.size() > kMaxTokens) fail("the tokenizer has more than {} merges", kMaxTokens);
  if (vocabulary.kinds.size() != size) fail("the tokenizer has {} tokens but {} types", size, vocabulary.kinds.size());
  const auto check = [&](int32_t token, std::string_view role) {
    if (token < 0 || std::cmp_greater_equal(token, size)) {
      fail("the tokenizer's {} token is {}, outside its {} tokens", role, token, size);
    }
  };
  if (vocabulary.bos) check(*vocabulary.bos, "BOS");
  if (vocabulary.eos) check(*vocabulary.eos, "EOS");
  for (const int32_t token : vocabulary.prefix) check(token, "opening");
  for (const int32_t token : vocabulary.suffix) check(token, "closing");
  for (const int32_t token : vocabulary.stops) check(token, "stop");
  return vocabulary;
}

}  // namespace

struct Tokenizer::Tables {
  explicit Tables(Vocabulary source)
      : vocabulary(validated(std::move(source))),
        splitter(vocabulary.pretokenizer.patterns),
        bpe(std::move(vocabulary.tokens), std::exchange(vocabulary.merges, {})) {
    for (int32_t token = 0; token < std::ssize(vocabulary.kinds); ++token) {
      const std::string& stored = bpe.tokens()[token];
      const TokenKind kind = vocabulary.kinds[token];
      spellings += kind == TokenKind::kOrdinary ? from_symbols(stored).value_or(stored) : stored;
      spelling_ends.push_back(spellings.size());
      if (!is_special(kind) || stored.empty()) continue;
      if (stored.size() > kMaxSpecialBytes) fail("special token {} is longer than {} bytes", token, kMaxSpecialBytes);
      specials.push_back(token);
      if (std::ranges::count(kStopSpellings, stored) != 0) vocabulary.stops.push_back(token);
    }
    std::ranges::stable_sort(specials, {}, [&](int32_t token) { return spelling(token); });

    std::vector<int32_t>& stops = vocabulary.stops;
    if (vocabulary.eos) stops.push_back(*vocabulary.eos);
    std::ranges::sort(stops);
    stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  }

  std::string_view spelling(int32_t token) const {
    return std::string_view(spellings).substr(spelling_ends[token], spelling_ends[token + 1] - spelling_ends[token]);
  }

  /// The longest special token that `text` starts with.
  std::optional<int32_t> leading_special(std::string_view text) const {
    const int32_t* longest =
        match_start<int32_t>(text, specials, [&](int32_t token) { return spelling(token); }).longest;
    return longest != nullptr ? std::optional(*longest) : std::nullopt;
  }

  std::optional<int32_t> find_ordinary(std::string_view bytes) const {
    const int32_t token = bpe.find(to_symbols(bytes));
    if (token == Bpe::kNone || vocabulary.kinds[token] != TokenKind::kOrdinary) return std::nullopt;
    return token;
  }

  void encode_ordinary(std::string_view text, std::vector<int32_t>& out) const {
    if (text.empty()) return;
    const Pretokenizer& rules = vocabulary.pretokenizer;
    splitter.split(rules.nfc ? std::string_view(to_nfc(text)) : text, [&](std::string_view piece) {
      if (const auto whole = rules.whole_pieces ? find_ordinary(piece) : std::nullopt) {
        out.push_back(*whole);
      } else {
        bpe.encode(piece, out);
      }
    });
  }

  Vocabulary vocabulary;  ///< less its tokens and merges, which `bpe` takes
  Splitter splitter;
  Bpe bpe;
  std::string spellings;
  std::vector<size_t> spelling_ends{0};
  std::vector<int32_t> specials;
};

Tokenizer::Tokenizer(Vocabulary vocabulary) : tables_(std::make_shared<const Tables>(std::move(vocabulary))) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  if (text.size() > kMaxInputBytes) fail("the text has {} bytes, and the limit is {}", text.size(), kMaxInputBytes);
  const Vocabulary& vocabulary = tables_->vocabulary;
  std::vector<int32_t> tokens;
  if (options.add_boundaries) tokens = vocabulary.prefix;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const std::optional<int32_t> special = tables_->leading_special(text.substr(at));
    const size_t end = at + (special ? spelling(*special).size() : 1);
    if (special && (options.match_control || kind(*special) != TokenKind::kControl)) {
      tables_->encode_ordinary(text.substr(done, at - done), tokens);
      tokens.push_back(*special);
      done = end;
    }
    at = end;
  }
  tables_->encode_ordinary(text.substr(done), tokens);
  if (options.add_boundaries) tokens.insert(tokens.end(), vocabulary.suffix.begin(), vocabulary.suffix.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  std::string bytes;
  for (const int32_t token : tokens) bytes += printed(token);
  return bytes;
}

std::string_view Tokenizer::printed(int32_t token) const {
  const bool silent = kind(token) == TokenKind::kControl || kind(token) == TokenKind::kUnused;
  return silent ? "" : spelling(token);
}

std::string_view Tokenizer::spelling(int32_t token) const {
  return token >= 0 && token < size() ? tables_->spelling(token) : "";
}

TokenKind Tokenizer::kind(int32_t token) const {
  return token >= 0 && token < size() ? tables_->vocabulary.kinds[token] : TokenKind::kUnused;
}

std::optional<int32_t> Tokenizer::find(std::string_view text) const {
  const std::optional<int32_t> special = tables_->leading_special(text);
  return special && spelling(*special) == text ? special : tables_->find_ordinary(text);
}

int32_t Tokenizer::size() const { return static_cast<int32_t>(tables_->vocabulary.kinds.size()); }
std::optional<int32_t> Tokenizer::bos() const { return tables_->vocabulary.bos; }
std::optional<int32_t> Tokenizer::eos() const { return tables_->vocabulary.eos; }
std::span<const int32_t> Tokenizer::stop_tokens() const { return tables_->vocabulary.stops; }
bool Tokenizer::is_stop(int32_t token) const { return std::ranges::binary_search(stop_tokens(), token); }

}  // namespace terrace
