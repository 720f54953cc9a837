#pragma once

// Qwen3's embedders and rerankers. They are named as a `Model` is. Any number of threads may use one, and their calls
// take turns. A text's result has the same bytes whatever other texts come with it.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "terrace/common.h"

namespace terrace {
inline namespace v1 {

struct RetrievalOptions {
  std::string instruction = {};  ///< the task that queries are for; empty for a web search
  bool truncates = false;        ///< cuts a text that is too long for the context, and does not refuse it
  int dimensions = 0;            ///< of an embedder's vectors; 0 for all
};

class Embedder {
 public:
  /// Its length is 1.
  using Vector = std::vector<float>;

  explicit Embedder(const std::string& name, const LoadOptions& options = {});
  Embedder(Embedder&&) noexcept;
  Embedder& operator=(Embedder&&) noexcept;
  ~Embedder();

  std::vector<Vector> embed_documents(const std::vector<std::string>& texts,
                                      const RetrievalOptions& options = {}) const;
  std::vector<Vector> embed_queries(const std::vector<std::string>& texts, const RetrievalOptions& options = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class Reranker {
 public:
  explicit Reranker(const std::string& name, const LoadOptions& options = {});
  Reranker(Reranker&&) noexcept;
  Reranker& operator=(Reranker&&) noexcept;
  ~Reranker();

  /// For each document in turn, how well it answers the query, from 0 to 1.
  std::vector<double> score(std::string_view query, const std::vector<std::string>& documents,
                            const RetrievalOptions& options = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace v1
}  // namespace terrace
