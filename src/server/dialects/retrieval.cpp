#include "server/dialects/retrieval.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "format/vector_text.h"
#include "server/api_error.h"
#include "server/reply_builder.h"
#include "text/retrieval.h"

namespace terrace::server {
namespace {

/// Gives the failures of text/retrieval.h the name of their item.
template <class Make>
auto naming(const Field& item, const Make& make) try {
  return make();
} catch (const ApiError&) {
  throw;
} catch (const Error& error) {
  try {
    item.refuse(error.what());
  } catch (ApiError& refusal) {
    if (dynamic_cast<const InputTooLong*>(&error) != nullptr) refusal.code = "context_length_exceeded";
    throw;
  }
}

/// Makes a prompt of each item of `list`, within the limits of a request.
template <class Make>
std::vector<std::vector<int32_t>> prompts_of(const Field& list, const std::vector<Field>& items, int most,
                                             const Make& make) {
  if (items.empty()) list.refuse(list ? "is empty" : "is required");
  if (std::ssize(items) > most) list.refuse(fmt::format("has {} items, but may have at most {}", items.size(), most));
  std::vector<std::vector<int32_t>> prompts;
  for (int64_t tokens = 0; const Field& item : items) {
    tokens += std::ssize(prompts.emplace_back(naming(item, [&] { return make(item); })));
    if (tokens > kMaxRetrievalTokens) {
      item.refuse(fmt::format("takes the request past its limit of {} tokens", kMaxRetrievalTokens));
    }
  }
  return prompts;
}

Window read_window(const ServedEncoder& model, const Field& body) {
  if (const Field tokens = body["truncate_prompt_tokens"]) {
    const int most = tokens.integer(-1, model.window);
    if (most == 0) tokens.refuse("is 0, but must be positive, or -1 for the whole window");
    return {most < 0 ? model.window : most, true};
  }
  return {model.window, (body["truncate"] | body["truncation"]).boolean_or(false)};
}

std::string_view read_instruction(const Field& instruction) {
  constexpr size_t kMostBytes = 1 << 14;
  if (instruction.empty()) return kDefaultInstruction;
  if (instruction.string().size() > kMostBytes) instruction.refuse(fmt::format("is longer than {} bytes", kMostBytes));
  return instruction.string();
}

/// None for documents.
std::optional<std::string_view> read_query_instruction(const Field& body) {
  const Field type = body["input_type"], instruction = body["instruction"];
  if (type && type.string() != "query" && type != "document") type.refuse_value("query or document");
  if (type == "document" && !instruction.empty()) instruction.refuse("is for queries, but input_type is document");
  if (type != "query" && instruction.empty()) return std::nullopt;
  return read_instruction(instruction);
}

std::vector<int32_t> read_ids(const Field& list, int vocabulary) {
  if (!list.is_array()) list.refuse("must be a string or an array of token ids");
  std::vector<int32_t> ids;
  for (const Field& id : list.items()) ids.push_back(id.integer(0, vocabulary - 1));
  return ids;
}

/// A string, or an array of ids, is one input.
std::vector<Field> embedding_inputs(const Field& input) {
  if (input && !input.is_string() && !input.is_array()) input.refuse("must be a string or an array");
  std::vector<Field> items = input.is_string() ? std::vector{input} : input.items();
  if (!items.empty() && items[0] && !items[0].is_string() && !items[0].is_array()) return {input};
  return items;
}

Json usage_of(const Encoded& result) { return {{"prompt_tokens", result.tokens}, {"total_tokens", result.tokens}}; }

/// The vectors are megabytes of numbers, so they never become JSON values.
std::string write_embeddings(const std::string& model, size_t width, bool base64, const Encoded& result) {
  constexpr size_t kBytesPerValue = 14, kBase64BytesPerValue = 6, kOtherBytes = 64;
  const size_t count = result.values.size() / width;
  std::string text = R"({"object":"list","data":[)";
  text.reserve((count + 2) * (kOtherBytes + width * (base64 ? kBase64BytesPerValue : kBytesPerValue)));
  for (size_t i = 0; i < count; ++i) {
    text +=
        fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{})", i > 0 ? "," : "", i, base64 ? "\"" : "");
    (base64 ? append_base64 : append_json_array)(text, std::span(result.values).subspan(i * width, width));
    text += base64 ? "\"}" : "}";
  }
  text += fmt::format(R"(],"model":{},"usage":{}}})", to_text(model), to_text(usage_of(result)));
  return text;
}

Field text_of_document(const Field& document) { return document.is_object() ? document["text"] : document; }

/// `documents` is empty unless they are returned.
std::string write_ranking(const std::string& model, size_t top, const std::vector<Field>& documents,
                          const Encoded& result) {
  Json results = Json::array();
  for (const size_t index : best_first(result.values, top)) {
    Json& entry = results.emplace_back(Json{{"index", index}, {"relevance_score", relevance(result.values[index])}});
    if (!documents.empty()) entry["document"]["text"] = text_of_document(documents[index]).string();
  }
  return to_text({{"id", random_id()},
                  {"object", "list"},
                  {"model", model},
                  {"results", std::move(results)},
                  {"usage", usage_of(result)},
                  {"meta", {{"tokens", {{"input_tokens", result.tokens}}}, {"cached_tokens", result.shared_tokens}}}});
}

}  // namespace

RetrievalJob read_embeddings(const ServedEncoder& model, const Field& body) {
  const Field input = body["input"], format = body["encoding_format"], dimensions = body["dimensions"];
  if (format && format.string() != "float" && format != "base64") format.refuse_value("float or base64");
  const int width = dimensions ? dimensions.integer(1, model.config.width) : model.config.width;
  const std::optional<std::string_view> instruction = read_query_instruction(body);
  const EmbeddingPrompts prompts(model.tokenizer, read_window(model, body), instruction);
  const auto prompt_of = [&](const Field& item) {
    if (item.is_string()) return prompts.of_text(item.string());
    std::vector<int32_t> ids = read_ids(item, model.config.vocabulary);
    if (instruction) item.refuse("is token ids, which cannot take an instruction");
    return prompts.of_tokens(std::move(ids));
  };
  return {{prompts_of(input, embedding_inputs(input), kMaxEmbeddingInputs, prompt_of), width},
          std::bind_front(write_embeddings, model.name, width, format == "base64")};
}

RetrievalJob read_reranking(const ServedEncoder& model, const Field& body) {
  const auto limit = [&](std::string_view key) { return body[key] ? body[key].integer(1) : kNoTokenLimit; };
  const int top = limit("top_n"), most_tokens = limit("max_tokens_per_doc");
  const bool returns_documents = body["return_documents"].boolean_or(false);
  for (const Field& name : body["rank_fields"].items()) {
    if (name != "text") name.refuse_value("text");
  }
  const Field query = body["query"], list = body["documents"];
  const RerankingPrompts prompts = naming(query, [&] {
    return RerankingPrompts(model.tokenizer, read_window(model, body), read_instruction(body["instruction"]),
                            query.string());
  });
  const std::vector<Field> documents = list.items();
  const auto prompt_of = [&](const Field& item) {
    return prompts.of_document(text_of_document(item).string(), most_tokens);
  };
  return {{prompts_of(list, documents, kMaxDocuments, prompt_of)},
          std::bind_front(write_ranking, model.name, top, returns_documents ? documents : std::vector<Field>())};
}

}  // namespace terrace::server
