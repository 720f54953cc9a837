#include "terrace/retrieval.h"

#include <algorithm>
#include <array>

#include "engine/encoder.h"
#include "library/common.h"
#include "library/resident.h"
#include "library/startup.h"
#include "text/retrieval.h"

namespace terrace {
inline namespace v1 {
namespace {

/// Gives the failures of text/retrieval.h the name of their input.
template <class Make>
auto naming(std::string_view name, const Make& make) try {
  return make();
} catch (const InputTooLong& error) {
  throw PromptTooLong(fmt::format("{} {}", name, error.what()));
} catch (const Error& error) {
  fail("{} {}", name, error.what());
}

std::string_view instruction_of(const RetrievalOptions& options) {
  return options.instruction.empty() ? kDefaultInstruction : options.instruction;
}

class LoadedEncoder {
 public:
  using Prompter = std::function<std::vector<int32_t>(std::string_view)>;

  LoadedEncoder(const std::string& name, const LoadOptions& asked, model::Purpose purpose)
      : options_(library::engine_options(asked)),
        path_(library::locate(name, asked)),
        checkpoint_(path_, purpose),
        tokenizer_(load_text_assets(path_).tokenizer),
        resident_([this] { return load(); }) {}

  const Tokenizer& tokenizer() const { return tokenizer_; }
  Window window(const RetrievalOptions& options) const { return {window_, options.truncates}; }

  /// As `Encoded::values`.
  std::vector<float> encode(const std::vector<std::string>& texts, const Prompter& prompt_of, int dimensions) {
    if (texts.empty()) return {};
    EncodeRequest request{.inputs = {}, .dimensions = dimensions};
    for (const std::string& text : texts) {
      request.inputs.push_back(naming(fmt::format("text {}", request.inputs.size()), [&] { return prompt_of(text); }));
    }
    const auto run = [&](Encoder& encoder) {
      encoder.submit(std::move(request));
      std::vector<Encoded> ended;
      while (ended.empty()) ended = encoder.step();
      if (!ended[0].error.empty()) fail("{}", ended[0].error);
      return std::move(ended[0].values);
    };
    return resident_.use(run).get();
  }

 private:
  std::unique_ptr<Encoder> load() {
    const EncoderPlan plan = plan_encoders(std::array{&checkpoint_}, options_).each[0];
    auto encoder =
        std::make_unique<Encoder>(checkpoint_, tokenizer_, plan, with_tuning(with_working_kernels(options_)));
    window_ = encoder->window();
    return encoder;
  }

  EngineOptions options_;
  std::filesystem::path path_;
  const model::Checkpoint checkpoint_;
  Tokenizer tokenizer_;
  int window_ = 0;
  library::Resident<Encoder> resident_;
};

std::vector<Embedder::Vector> embed(LoadedEncoder& encoder, const std::vector<std::string>& texts,
                                    const RetrievalOptions& options, std::optional<std::string_view> instruction) {
  const EmbeddingPrompts prompts(encoder.tokenizer(), encoder.window(options), instruction);
  const std::vector<float> values = encoder.encode(
      texts, [&](std::string_view text) { return prompts.of_text(text); }, options.dimensions);
  std::vector<Embedder::Vector> vectors;
  for (auto start = values.begin(); start != values.end(); start += std::ssize(vectors.back())) {
    vectors.emplace_back(start, start + std::ssize(values) / std::ssize(texts));
  }
  return vectors;
}

}  // namespace

struct Embedder::State : LoadedEncoder {
  using LoadedEncoder::LoadedEncoder;
};

Embedder::Embedder(const std::string& name, const LoadOptions& options)
    : state_(std::make_unique<State>(name, options, model::Purpose::embedding)) {}
Embedder::Embedder(Embedder&&) noexcept = default;
Embedder& Embedder::operator=(Embedder&&) noexcept = default;
Embedder::~Embedder() = default;

std::vector<Embedder::Vector> Embedder::embed_documents(const std::vector<std::string>& texts,
                                                        const RetrievalOptions& options) const {
  return embed(*state_, texts, options, std::nullopt);
}

std::vector<Embedder::Vector> Embedder::embed_queries(const std::vector<std::string>& texts,
                                                      const RetrievalOptions& options) const {
  return embed(*state_, texts, options, instruction_of(options));
}

struct Reranker::State : LoadedEncoder {
  using LoadedEncoder::LoadedEncoder;
};

Reranker::Reranker(const std::string& name, const LoadOptions& options)
    : state_(std::make_unique<State>(name, options, model::Purpose::reranking)) {}
Reranker::Reranker(Reranker&&) noexcept = default;
Reranker& Reranker::operator=(Reranker&&) noexcept = default;
Reranker::~Reranker() = default;

std::vector<double> Reranker::score(std::string_view query, const std::vector<std::string>& documents,
                                    const RetrievalOptions& options) const {
  const RerankingPrompts prompts = naming("the query", [&] {
    return RerankingPrompts(state_->tokenizer(), state_->window(options), instruction_of(options), query);
  });
  const std::vector<float> logits = state_->encode(
      documents, [&](std::string_view text) { return prompts.of_document(text); }, 0);
  std::vector<double> scores(logits.size());
  std::ranges::transform(logits, scores.begin(), relevance);
  return scores;
}

}  // namespace v1
}  // namespace terrace
