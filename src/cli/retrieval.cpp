// `terrace embed` and `terrace rerank`.

#include "text/retrieval.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "format/json.h"
#include "format/vector_text.h"
#include "text/unicode.h"

namespace terrace::cli {
namespace {

/// Results are printed, and their memory is freed, after this many texts.
constexpr size_t kTextsPerRequest = 4096;

struct Passage {
  int64_t line;
  std::string text;
  std::string id = {};  ///< as JSON; empty if it has none
};

struct Passages {
  std::string source;
  std::vector<Passage> items;
};

bool looks_like_json_lines(const std::filesystem::path& file, std::string_view first_line) {
  if (file.extension() == ".jsonl" || file.extension() == ".ndjson") return true;
  const size_t brace = first_line.find_first_not_of(" \t");
  const size_t quote = first_line.find_first_not_of(" \t", brace + 1);
  return file.extension() != ".txt" && first_line[brace] == '{' &&
         first_line.substr(std::min(quote, first_line.size())).starts_with('"');
}

/// JSON leaves some control characters as they are, so a terminal gets only ASCII.
std::string harmless_json(const nlohmann::json& value) { return value.dump(-1, ' ', is_terminal(stdout)); }

Passage passage_of_json(std::string_view line, int64_t number, const std::string& place) {
  const nlohmann::json object = parse_json_object(line, place);
  const auto text = object.find("text"), id = object.find("id");
  if (text == object.end() || !text->is_string()) fail("{} needs a string as its \"text\"", place);
  return {number, text->get<std::string>(), id == object.end() ? "" : harmless_json(*id)};
}

/// Blank lines are passed over.
Passages read_passages(const std::string& file, std::string format) {
  Passages passages{file == "-" ? "standard input" : file, {}};
  const std::string whole = read_text(file == "-" ? "/dev/stdin" : file);
  int64_t number = 0;
  for (std::string_view rest = whole; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::string place = fmt::format("{}, line {}", passages.source, number);
    if (valid_prefix(line) < line.size() || line.find('\0') != std::string_view::npos)
      fail("{} is not UTF-8 text", place);
    if (format == "auto") format = looks_like_json_lines(file, line) ? "jsonl" : "text";
    passages.items.push_back(format == "jsonl" ? passage_of_json(line, number, place)
                                               : Passage{number, std::string(line)});
  }
  if (passages.items.empty()) fail("{} holds no texts", passages.source);
  return passages;
}

/// The fields that tie a line of results to its passage.
std::string start_result(const Passages& passages, size_t index) {
  const std::string& id = passages.items[index].id;
  return fmt::format(R"({{"index":{},{})", index, id.empty() ? "" : fmt::format(R"("id":{},)", id));
}

/// A model and a file of passages.
class RetrievalRun {
 public:
  RetrievalRun(const Arguments& arguments, model::Purpose purpose)
      : options_(arguments.engine),
        passages_(read_passages(arguments.retrieval.file, arguments.retrieval.format)),
        path_(locate_model(arguments.model)),
        checkpoint_(path_, purpose),
        tokenizer_(load_text_assets(path_).tokenizer),
        window_{options_.context > 0 ? options_.context : checkpoint_.config().context, arguments.retrieval.truncates} {
  }

  const Passages& passages() const { return passages_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const Window& window() const { return window_; }
  int width() const { return checkpoint_.config().width; }

  /// Checks every passage before the weights load. `take` gets the number of a passage, and its and the next ones'
  /// values.
  void encode(const std::function<std::vector<int32_t>(std::string_view)>& prompt_of, int dimensions,
              const std::function<void(size_t, std::span<const float>)>& take) {
    std::vector<std::vector<int32_t>> prompts = make_prompts(prompt_of);
    int64_t tokens = 0;
    for (const std::vector<int32_t>& prompt : prompts) {
      tokens += std::ssize(prompt);
      options_.job_tokens = std::max(options_.job_tokens, std::ssize(prompt));
    }
    if (options_.job_tokens <= checkpoint_.config().context) options_.context = 0;
    const EncoderPlans plans = plan_encoders(std::array{&std::as_const(checkpoint_)}, options_);
    const std::unique_ptr<Encoder> encoder = load_encoder(checkpoint_, tokenizer_, plans.each[0], options_);

    StatusLine status;
    for (size_t first = 0; first < prompts.size(); first += kTextsPerRequest) {
      const std::span batch = std::span(prompts).subspan(first, std::min(kTextsPerRequest, prompts.size() - first));
      encoder->submit({{std::make_move_iterator(batch.begin()), std::make_move_iterator(batch.end())}, dimensions});
      std::vector<Encoded> ended;
      while (ended.empty()) {
        const EncoderStatistics done = encoder->statistics();
        status.show_bar(fmt::format("{} of {} texts", done.inputs, prompts.size()), done.tokens + done.shared_tokens,
                        tokens);
        ended = encoder->step();
      }
      status.clear();
      if (!ended[0].error.empty())
        fail("{}, from line {} on: {}", passages_.source, passages_.items[first].line, ended[0].error);
      take(first, ended[0].values);
    }
  }

 private:
  std::vector<std::vector<int32_t>> make_prompts(
      const std::function<std::vector<int32_t>(std::string_view)>& prompt_of) const {
    std::vector<std::vector<int32_t>> prompts;
    StatusLine status;
    for (const Passage& passage : passages_.items) {
      status.show_bar("tokenizing", std::ssize(prompts), std::ssize(passages_.items));
      try {
        prompts.push_back(prompt_of(passage.text));
      } catch (const InputTooLong& error) {
        fail("{}, line {} {}{}", passages_.source, passage.line, error.what(),
             window_.truncates ? "" : "; --truncate cuts it");
      } catch (const Error& error) {
        fail("{}, line {} {}", passages_.source, passage.line, error.what());
      }
    }
    return prompts;
  }

  EngineOptions options_;
  Passages passages_;
  std::filesystem::path path_;
  model::Checkpoint checkpoint_;
  Tokenizer tokenizer_;
  Window window_;
};

std::string_view instruction_of(const Arguments& arguments) {
  const std::optional<std::string>& given = arguments.retrieval.instruction;
  return given && !given->empty() ? *given : kDefaultInstruction;
}

RerankingPrompts reranking_prompts(const RetrievalRun& run, const Arguments& arguments) try {
  return {run.tokenizer(), run.window(), instruction_of(arguments), arguments.retrieval.query.value_or("")};
} catch (const Error& error) {
  fail("the query {}", error.what());
}

}  // namespace

void run_embed(const Arguments& arguments) {
  const auto& asked = arguments.retrieval;
  RetrievalRun run(arguments, model::Purpose::embedding);
  if (asked.dimensions > run.width())
    fail("--dimensions is {}, but must be from 1 to {}", asked.dimensions, run.width());
  const int width = asked.dimensions > 0 ? asked.dimensions : run.width();
  const bool as_queries = asked.as_queries || !asked.instruction.value_or("").empty();
  const EmbeddingPrompts prompts(run.tokenizer(), run.window(),
                                 as_queries ? std::optional(instruction_of(arguments)) : std::nullopt);
  const auto print_vectors = [&](size_t index, std::span<const float> values) {
    for (; !values.empty(); values = values.subspan(width)) {
      std::string line = start_result(run.passages(), index++) + R"("embedding":)";
      append_json_array(line, values.first(width));
      print(line + "}\n");
    }
  };
  run.encode([&](std::string_view text) { return prompts.of_text(text); }, width, print_vectors);
}

void run_rerank(const Arguments& arguments) {
  RetrievalRun run(arguments, model::Purpose::reranking);
  const RerankingPrompts prompts = reranking_prompts(run, arguments);
  const int top = arguments.retrieval.top;
  std::vector<float> logits;
  const auto print_score = [&](size_t index) {
    const std::string text = harmless_json(run.passages().items[index].text);
    print(fmt::format("{}\"score\":{},\"text\":{}}}\n", start_result(run.passages(), index), relevance(logits[index]),
                      text));
  };
  const auto take = [&](size_t first, std::span<const float> values) {
    logits.insert(logits.end(), values.begin(), values.end());
    for (size_t index = first; top == 0 && index < logits.size(); ++index) print_score(index);
  };
  run.encode([&](std::string_view text) { return prompts.of_document(text); }, 0, take);
  for (const size_t index : best_first(logits, top)) print_score(index);
}

}  // namespace terrace::cli
