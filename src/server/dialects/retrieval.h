#pragma once

#include <functional>
#include <string>

#include "server/json.h"
#include "server/served_encoder.h"

namespace terrace::server {

inline constexpr int kMaxEmbeddingInputs = 2048, kMaxDocuments = 10'000;
/// Of a request's prompts together. Each document's prompt repeats the query, so the body's size is no bound.
inline constexpr int kMaxRetrievalTokens = 1 << 22;

struct RetrievalJob {
  EncodeRequest request;
  std::function<std::string(const Encoded&)> write;  ///< the body of the response
};

/// OpenAI's embeddings.
RetrievalJob read_embeddings(const ServedEncoder& model, const Field& body);
/// Cohere's and Jina's reranking. The response has the fields of both.
RetrievalJob read_reranking(const ServedEncoder& model, const Field& body);

}  // namespace terrace::server
