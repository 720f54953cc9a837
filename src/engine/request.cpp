#include "engine/request.h"

#include "base/error.h"

namespace terrace {

void check_ids(std::span<const int32_t> tokens, int vocabulary) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocabulary) continue;
    fail("token id {} at position {} is out of range: the model has ids 0 to {}", tokens[i], i, vocabulary - 1);
  }
}

void check_prompt(std::span<const int32_t> tokens, int vocabulary, int context) {
  if (tokens.empty()) fail("the prompt is empty");
  check_ids(tokens, vocabulary);
  if (std::ssize(tokens) > context) {
    fail("the prompt has {} tokens, more than the context of {}", tokens.size(), context);
  }
}

}  // namespace terrace
