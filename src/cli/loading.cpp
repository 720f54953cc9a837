#include "cli/loading.h"

#include <algorithm>
#include <charconv>
#include <future>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "cli/selftest.h"
#include "cli/terminal.h"
#include "cli/tune.h"
#include "format/gguf.h"
#include "format/hub.h"

namespace terrace::cli {
namespace {

/// Shows progress from a thread of its own. A model loads on the caller's, since a GPU's runtime ties its state to it.
class LoadingTicker {
 public:
  explicit LoadingTicker(const model::Config& config)
      : config_(config), thread_([this, ended = running_.get_future()] {
          StatusLine status;
          while (ended.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout) {
            status.show(fmt::format("Loading {} layers of {}: {:.0f} s", config_.layers, config_.architecture,
                                    loading_.seconds()));
          }
        }) {}
  LoadingTicker(const LoadingTicker&) = delete;
  LoadingTicker& operator=(const LoadingTicker&) = delete;
  ~LoadingTicker() { stop(); }

  void finish(const ops::Observable& device, int context) {
    stop();
    if (is_terminal(stderr)) {
      print_aside(fmt::format("Loaded {} on {} in {:.1f} s, with a context of {} tokens\n", config_.architecture,
                              device.description(), loading_.seconds(), context));
    }
    if (context > config_.context) {
      warn(fmt::format("the model is made for {} tokens; expect poor results past them", config_.context));
    }
  }

 private:
  void stop() {
    if (!thread_.joinable()) return;
    running_.set_value();
    thread_.join();
  }

  const model::Config& config_;
  Stopwatch loading_;
  std::promise<void> running_;
  std::thread thread_;
};

}  // namespace

std::filesystem::path locate_model(const std::string& name) {
  if (!is_hub_name(name)) return name;
  StatusLine status;
  return fetch_model(name, HubOptions::from_environment(), [&](const DownloadProgress& progress) {
    const std::string total = format_bytes(progress.total);
    if (progress.done < progress.total) {
      status.show_bar(fmt::format("{} of {}  {}", format_bytes(progress.done), total, progress.file), progress.done,
                      progress.total);
    } else {
      status.clear();
      print_aside(fmt::format("Downloaded {} ({})\n", harmless_line(progress.file), total));
    }
  });
}

std::string model_name(const std::string& model) {
  if (is_hub_name(model)) return model.substr(model.find(':') + 1);
  std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return (path.extension() == ".gguf" ? path.stem() : path.filename()).string();
}

TextAssets load_text_assets(const std::filesystem::path& model) {
  return std::filesystem::is_directory(model) ? read_text_assets(model) : read_text_assets(Gguf(model));
}

std::unique_ptr<Engine> load_engine(const model::Checkpoint& checkpoint, const EngineOptions& options) {
  for (const std::string& reason : checkpoint.ignored_draft_heads()) warn(reason);
  const EngineOptions checked = with_tuning(with_working_kernels(options));
  LoadingTicker ticker(checkpoint.config());
  auto engine = std::make_unique<Engine>(checkpoint, checked);
  ticker.finish(engine->device(), engine->capacity().context);
  if (is_terminal(stderr) && checkpoint.weights().draft) {
    print_aside(fmt::format("Drafting with {}\n", harmless_line(checkpoint.draft_path().string())));
  }
  return engine;
}

std::unique_ptr<Encoder> load_encoder(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                      const EncoderPlan& plan, const EngineOptions& options) {
  const EngineOptions checked = with_tuning(with_working_kernels(options));
  LoadingTicker ticker(checkpoint.config());
  auto encoder = std::make_unique<Encoder>(checkpoint, tokenizer, plan, checked);
  ticker.finish(encoder->device(), encoder->window());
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
