#include "text/retrieval.h"

#include <algorithm>
#include <utility>

#include "text/byte_limit.h"

namespace terrace {
namespace {

constexpr std::string_view kJudgeOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
constexpr std::string_view kJudgeClosing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

std::vector<int32_t> encode_within(const Tokenizer& tokenizer, std::string_view text, const Window& window) {
  const size_t most = most_text_bytes(window.tokens);
  if (text.size() > most && !window.truncates) {
    throw InputTooLong(fmt::format("has {} bytes, far more than the window of {} tokens", text.size(), window.tokens));
  }
  return tokenizer.encode(text.substr(0, most), {.add_boundaries = false, .match_control = false});
}

/// Truncation keeps the closing.
std::vector<int32_t> closed(std::vector<int32_t> tokens, std::span<const int32_t> closing, const Window& window) {
  if (const int64_t length = std::ssize(tokens) + std::ssize(closing); length > window.tokens) {
    if (!window.truncates || std::ssize(closing) >= window.tokens) {
      throw InputTooLong(fmt::format("makes a prompt of {} tokens, more than the window of {}", length, window.tokens));
    }
    tokens.resize(window.tokens - closing.size());
    tokens.shrink_to_fit();
  }
  tokens.insert(tokens.end(), closing.begin(), closing.end());
  return tokens;
}

/// Early conversions name <|im_end|> as their EOS, which is not what the models were trained with.
int32_t end_token(const Tokenizer& tokenizer) {
  if (const std::optional<int32_t> token = tokenizer.find("<|endoftext|>")) return *token;
  if (const std::optional<int32_t> token = tokenizer.eos()) return *token;
  fail("the tokenizer has no end token, which an embedder needs");
}

}  // namespace

EmbeddingPrompts::EmbeddingPrompts(Tokenizer tokenizer, Window window, std::optional<std::string_view> instruction)
    : tokenizer_(std::move(tokenizer)),
      window_(window),
      opening_(instruction ? fmt::format("Instruct: {}\nQuery:", *instruction) : ""),
      end_(end_token(tokenizer_)) {}

std::vector<int32_t> EmbeddingPrompts::of_text(std::string_view text) const {
  if (text.empty()) fail("is empty");
  return closed(encode_within(tokenizer_, opening_ + std::string(text), window_), {&end_, 1}, window_);
}

std::vector<int32_t> EmbeddingPrompts::of_tokens(std::vector<int32_t> tokens) const {
  if (tokens.empty()) fail("is empty");
  if (tokens.back() == end_) tokens.pop_back();
  return closed(std::move(tokens), {&end_, 1}, window_);
}

RerankingPrompts::RerankingPrompts(Tokenizer tokenizer, Window window, std::string_view instruction,
                                   std::string_view query)
    : tokenizer_(std::move(tokenizer)),
      window_(window),
      opening_(tokenizer_.encode(kJudgeOpening, {.add_boundaries = false})),
      closing_(tokenizer_.encode(kJudgeClosing, {.add_boundaries = false})) {
  if (query.empty()) fail("is empty");
  // A piece always ends before the space that follows, so the documents can be encoded on their own.
  const std::vector<int32_t> question =
      encode_within(tokenizer_, fmt::format("<Instruct>: {}\n<Query>: {}\n<Document>:", instruction, query), window);
  opening_.insert(opening_.end(), question.begin(), question.end());
  if (const int64_t length = std::ssize(opening_) + std::ssize(closing_); length >= window.tokens) {
    throw InputTooLong(fmt::format(
        "makes a prompt of {} tokens, which leaves no room for a document in the window of {}", length, window.tokens));
  }
}

std::vector<int32_t> RerankingPrompts::of_document(std::string_view text, int most_tokens) const {
  if (text.empty()) fail("is empty");
  const Window limit{window_.tokens, window_.truncates || most_tokens < window_.tokens};
  const std::vector<int32_t> document = encode_within(tokenizer_, " " + std::string(text), limit);
  std::vector<int32_t> tokens = opening_;
  tokens.insert(tokens.end(), document.begin(),
                document.begin() + std::min<int64_t>(std::ssize(document), most_tokens));
  return closed(std::move(tokens), closing_, window_);
}

}  // namespace terrace
