#include "cli/loading.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/file.h"
#include "cli/progress.h"
#include "cli/terminal.h"

namespace terrace::cli {
namespace {

/// Calls `load` with `checked`, under a bar, and returns what it made.
auto load_with_progress(const model::Checkpoint& checkpoint, EngineOptions checked, const auto& load) {
  // The model may keep its options, and outlives the bar.
  const auto bar = std::make_shared<ProgressBar>("loading " + checkpoint.config().architecture);
  checked.loading = [shown = std::weak_ptr(bar)](double share) {
    if (const auto alive = shown.lock()) alive->set(share);
  };
  return load(checked);
}

void report_loaded(const model::Config& config, const ops::Observable& device, int context, const Stopwatch& loading) {
  if (is_terminal(stderr)) {
    print_aside(fmt::format("Loaded {} on {} in {:.1f} s, with a context of {} tokens\n", config.architecture,
                            device.description(), loading.seconds(), context));
  }
  if (context > config.context) {
    warn(fmt::format("the model is made for {} tokens; expect poor results past them", config.context));
  }
}

}  // namespace

std::unique_ptr<Engine> load_engine(const model::Checkpoint& checkpoint, const EngineOptions& options) {
  for (const std::string& reason : checkpoint.ignored_draft_heads()) warn(reason);
  const Stopwatch loading;
  auto engine =
      load_with_progress(checkpoint, ready_for_engine(checkpoint, options),
                         [&](const EngineOptions& checked) { return std::make_unique<Engine>(checkpoint, checked); });
  report_loaded(checkpoint.config(), engine->device(), engine->capacity().context, loading);
  if (is_terminal(stderr) && checkpoint.weights().draft) {
    print_aside(fmt::format("Drafting with {}\n", harmless_line(checkpoint.draft_path().filename().string())));
  }
  return engine;
}

std::unique_ptr<Encoder> load_encoder(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                      const EncoderPlan& plan, const EngineOptions& options) {
  const Stopwatch loading;
  auto encoder = load_with_progress(
      checkpoint, with_tuning(with_working_kernels(options)),
      [&](const EngineOptions& checked) { return std::make_unique<Encoder>(checkpoint, tokenizer, plan, checked); });
  report_loaded(checkpoint.config(), encoder->device(), encoder->window(), loading);
  return encoder;
}

std::vector<int32_t> read_token_file(const std::filesystem::path& path) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  constexpr size_t kQuotedBytes = 32;
  const std::string file = read_text(path);
  const std::string_view text = file;
  std::vector<int32_t> tokens;
  for (size_t start = text.find_first_not_of(kSpace); start != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(kSpace, start) - start);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), tokens.emplace_back());
    const bool is_number = end == word.data() + word.size();
    if (!is_number || error != std::errc()) {
      const auto line = 1 + std::ranges::count(text.substr(0, start), '\n');
      const std::string_view quoted = word.substr(0, kQuotedBytes);
      if (is_number) fail("{}, line {}: token id {} is out of range", path.string(), line, quoted);
      fail("{}, line {}: '{}' is not a token id; expected decimal ids separated by white space", path.string(), line,
           quoted);
    }
    start = text.find_first_not_of(kSpace, start + word.size());
  }
  if (tokens.empty()) fail("{} holds no token ids", path.string());
  return tokens;
}

std::string read_input_text(const InputArguments& input) {
  return input.text ? *input.text : read_text(input.text_file.value_or("/dev/stdin"));
}

}  // namespace terrace::cli
