#pragma once

// The prompts of Qwen3-Embedding and Qwen3-Reranker. A control token's name in a user's text stays text.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/tokenizer.h"

namespace terrace {

inline constexpr std::string_view kDefaultInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";

/// How long a prompt may be.
struct Window {
  int tokens = 0;
  bool truncates = false;  ///< or else a longer one is refused
};

/// The messages of this and of the other failures below follow the input's name, as in "line 3 is empty".
class InputTooLong : public Error {
 public:
  using Error::Error;
};

class EmbeddingPrompts {
 public:
  /// With an `instruction` the inputs are queries, and without one documents. Fails if the tokenizer has no end token.
  EmbeddingPrompts(Tokenizer tokenizer, Window window, std::optional<std::string_view> instruction = {});

  std::vector<int32_t> of_text(std::string_view text) const;
  /// Adds the end token, unless the ids end with it.
  std::vector<int32_t> of_tokens(std::vector<int32_t> tokens) const;

 private:
  Tokenizer tokenizer_;
  Window window_;
  std::string opening_;
  int32_t end_;
};

class RerankingPrompts {
 public:
  /// Fails, in words that follow the query's name, if it is empty or leaves no room for a document.
  RerankingPrompts(Tokenizer tokenizer, Window window, std::string_view instruction, std::string_view query);

  /// Takes at most `most_tokens` of the document, whether or not the window truncates.
  std::vector<int32_t> of_document(std::string_view text, int most_tokens = std::numeric_limits<int>::max()) const;

 private:
  Tokenizer tokenizer_;
  Window window_;
  std::vector<int32_t> opening_, closing_;
};

}  // namespace terrace
