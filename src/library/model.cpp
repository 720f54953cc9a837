#include "terrace/model.h"

#include "library/awaited_reply.h"
#include "library/common.h"
#include "library/jobs.h"
#include "library/resident.h"
#include "library/startup.h"

namespace terrace {
inline namespace v1 {
namespace {

EngineOptions generating_options(const LoadOptions& options) {
  EngineOptions engine = library::engine_options(options);
  engine.parallel = options.parallel;
  if (options.kv != "f16" && options.kv != "int8") fail("kv is '{}', but must be f16 or int8", options.kv);
  engine.kv = options.kv == "int8" ? ops::KvType::int8 : ops::KvType::f16;
  engine.draft_window = options.drafts ? kAutoWindow : 1;
  engine.draft_head = options.draft_head;
  engine.prefix_cache = true;
  validate(engine);
  return engine;
}

server::ServedModel text_side(const std::filesystem::path& path, const LoadOptions& options) {
  const TextAssets assets = load_text_assets(path);
  return {assets, {.name = "", .template_source = options.chat_template, .sampling = chat_sampling(assets.sampling)}};
}

/// An engine, and what steps it.
struct RunningEngine {
  RunningEngine(const model::Checkpoint& checkpoint, const EngineOptions& options)
      : engine(checkpoint, ready_for_engine(checkpoint, options)) {}

  Engine engine;
  server::EngineGenerator generator{engine};
  server::Runner runner{generator};
};

}  // namespace

/// The members are in the order of their cost, so that a fault shows before the weights load.
struct Model::State {
  State(const std::string& name, const LoadOptions& asked)
      : options(generating_options(asked)),
        path(library::locate(name, asked)),
        checkpoint(path, draft_head_of(options)),
        text(text_side(path, asked)),
        resident([this] { return load(); }) {
    resident.use([](RunningEngine& running) { running.runner.run(); });
  }
  ~State() { runner->stop(); }

  std::unique_ptr<RunningEngine> load() {
    for (const std::string& reason : checkpoint.ignored_draft_heads()) options.warn(reason);
    auto running = std::make_unique<RunningEngine>(checkpoint, options);
    context = running->engine.capacity().context;
    device = running->engine.device().description();
    runner = &running->runner;
    return running;
  }

  server::PreparedJob prepare(const server::Job& job) const try {
    return text.prepare(job, checkpoint.config().vocabulary, context);
  } catch (const server::ApiError& error) {
    if (error.code == "context_length_exceeded") throw PromptTooLong(error.what());
    throw;
  }

  Reply reply_to(decltype(server::Job::input) input, const ReplyOptions& asked) const {
    const server::Job job{std::move(input), library::settings_of(asked), nullptr};
    return library::await_reply(*runner, text.tokenizer(), prepare(job), asked);
  }

  EngineOptions options;
  std::filesystem::path path;
  model::Checkpoint checkpoint;
  server::ServedModel text;
  int context = 0;
  std::string device;
  server::Runner* runner = nullptr;
  library::Resident<RunningEngine> resident;
};

Model::Model(const std::string& name, const LoadOptions& options) : state_(std::make_unique<State>(name, options)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

int Model::context() const { return state_->context; }
const std::string& Model::device() const { return state_->device; }

std::vector<int32_t> Model::tokenize(std::string_view text) const { return state_->text.tokenizer().encode(text); }

std::string Model::detokenize(std::span<const int32_t> tokens) const {
  check_ids(tokens, state_->checkpoint.config().vocabulary);
  return state_->text.tokenizer().decode(tokens);
}

Reply Model::chat(const Chat& chat, const ReplyOptions& options) const {
  return state_->reply_to(library::conversation_of(chat), options);
}

Reply Model::generate(std::string_view prompt, const ReplyOptions& options) const {
  return state_->reply_to(std::string(prompt), options);
}

Reply Model::generate(std::span<const int32_t> prompt, const ReplyOptions& options) const {
  return state_->reply_to(std::vector(prompt.begin(), prompt.end()), options);
}

}  // namespace v1
}  // namespace terrace
