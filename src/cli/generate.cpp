#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/reply.h"
#include "cli/terminal.h"
#include "engine/reply_text.h"

namespace terrace::cli {
namespace {

/// From ids to ids, a tokenizer only names the stop tokens, so a model without a usable one still runs.
std::optional<Tokenizer> load_tokenizer(const std::filesystem::path& model, const Arguments& arguments) {
  const bool needed = !arguments.input.token_file || !arguments.generate.ids || !arguments.reply.stop_strings.empty();
  if (!needed && arguments.reply.ignore_stop_tokens) return std::nullopt;
  try {
    return load_text_assets(model).tokenizer;
  } catch (const Error&) {
    if (needed) throw;
    return std::nullopt;
  }
}

}  // namespace

void run_generate(const Arguments& arguments) {
  const std::filesystem::path path = locate_model(arguments.model, arguments.engine);
  const model::Checkpoint checkpoint(path, draft_head_of(arguments.engine));
  const model::Config& config = checkpoint.config();
  const std::optional<Tokenizer> tokenizer = load_tokenizer(path, arguments);
  std::vector<int32_t> prompt = arguments.input.token_file ? read_token_file(*arguments.input.token_file)
                                                           : tokenizer->encode(read_input_text(arguments.input));

  EngineOptions options = arguments.engine;
  const int max_tokens = arguments.reply.max_tokens;
  options.job_tokens = std::ssize(prompt) + std::max(max_tokens, 0);
  options.open_ended = max_tokens < 0;
  check_prompt(prompt, config.vocabulary, choose_context(options, config.context));
  const std::unique_ptr<Engine> engine = load_engine(checkpoint, options);

  const bool ids = arguments.generate.ids;
  const bool on_terminal = is_terminal(stdout);
  const auto print_text = [&](const std::string& piece) {
    if (!ids) print(on_terminal ? harmless(piece) : piece);
  };
  std::optional<ReplyText> text;
  if (tokenizer) text.emplace(*tokenizer, arguments.reply.stop_strings);
  const std::span<const int32_t> stop_tokens = tokenizer ? tokenizer->stop_tokens() : std::span<const int32_t>();

  const char* separator = "";
  const ReplySummary summary =
      run_reply(*engine, make_request(std::move(prompt), arguments.reply, {}, stop_tokens), [&](int32_t token) {
        if (ids) print(fmt::format("{}{}", std::exchange(separator, " "), token));
        if (!text) return true;
        print_text(text->push(token));
        return !text->stopped();
      });
  if (text) print_text(text->finish());
  if (ids || on_terminal) print("\n");
  if (summary.interrupted) fail("interrupted");
  report(summary, engine->capacity().context);
  if (!tokenizer && !arguments.reply.ignore_stop_tokens) {
    warn("the model has no usable tokenizer, so no token could stop the reply");
  }
}

}  // namespace terrace::cli
