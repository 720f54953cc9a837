#include "server/routes.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/engine.h"
#include "server/dialects/dialects.h"

namespace terrace::server {
namespace {

Job chat_completion(const Service& /*service*/, const Field& body) { return read_chat_completion(body); }
Job response(const Service& /*service*/, const Field& body) { return read_response(body); }

Job text_completion(const Service& service, const Field& body) {
  return read_text_completion(body, service.model.tokenizer(), service.context);
}

Job message(const Service& service, const Field& body) {
  return read_anthropic_message(body, service.model.thinks_by_default());
}

ChatPrompt prompt_of(const Service& service, const Job& job) {
  return service.model.prompt(std::get<Conversation>(job.input), service.context);
}

std::string count_message(const Service& service, const Field& body) {
  return to_text({{"input_tokens", prompt_of(service, message(service, body)).tokens.size()}});
}

std::string count_response(const Service& service, const Field& body) {
  const size_t count = prompt_of(service, read_response(body)).tokens.size();
  return to_text({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

std::string apply_template(const Service& service, const Field& body) {
  return to_text({{"prompt", prompt_of(service, read_chat_completion(body)).text}});
}

std::string tokenize(const Service& service, const Field& body) {
  const EncodeOptions options{.add_boundaries = body["add_special"].boolean_or(false),
                              .match_control = body["parse_special"].boolean_or(true)};
  const std::vector<int32_t> tokens =
      body["messages"] ? prompt_of(service, read_chat_completion(body)).tokens
                       : service.model.encode((body["prompt"] | body["content"]).string(), options, service.context);
  return to_text({{"tokens", tokens}, {"count", tokens.size()}});
}

std::string detokenize(const Service& service, const Field& body) {
  constexpr int kAlwaysTaken = 1 << 18;
  const std::vector<int32_t> tokens = read_tokens(body["tokens"]);
  if (const int most = std::max(kAlwaysTaken, service.context); std::ssize(tokens) > most) {
    body["tokens"].refuse(fmt::format("has {} ids, but may have at most {}", tokens.size(), most));
  }
  check_ids(tokens, service.vocabulary);
  std::string text;
  for (const int32_t token : tokens) text += service.model.tokenizer().spelling(token);
  return to_text({{"content", std::move(text)}});
}

constexpr std::array kRoutes = {
    Route{.path = "/v1/chat/completions", .read = chat_completion},
    Route{.path = "/v1/completions", .read = text_completion},
    Route{.path = "/v1/responses", .read = response},
    Route{.path = "/v1/responses/input_tokens", .answer = count_response},
    Route{.path = "/v1/messages", .read = message},
    Route{.path = "/v1/messages/count_tokens", .answer = count_message},
    Route{.path = "/apply-template", .answer = apply_template},
    Route{.path = "/tokenize", .answer = tokenize},
    Route{.path = "/detokenize", .answer = detokenize},
    Route{.path = "/v1/embeddings", .purpose = model::Purpose::embedding, .encode = read_embeddings},
    Route{.path = "/v1/rerank", .purpose = model::Purpose::reranking, .encode = read_reranking},
    Route{.path = "/v2/rerank", .purpose = model::Purpose::reranking, .encode = read_reranking},
    Route{.path = "/rerank", .purpose = model::Purpose::reranking, .encode = read_reranking},
};

}  // namespace

const Route* find_route(std::string_view path) {
  const auto* found = std::ranges::find(kRoutes, path, &Route::path);
  return found == kRoutes.end() ? nullptr : found;
}

}  // namespace terrace::server
