#include "cli/serve.h"

#include "base/file.h"
#include "cli/commands.h"
#include "cli/lineup.h"
#include "cli/loading.h"
#include "cli/reply.h"
#include "cli/terminal.h"
#include "server/server.h"

namespace terrace::cli {
namespace {

server::ModelOptions model_options(const Arguments& arguments, const SamplingDefaults& sampling) {
  const auto& chat = arguments.chat;
  server::ModelOptions options{.name = arguments.serve.alias.value_or(model_name(arguments.model)),
                               .sampling = arguments.reply.sampling(chat_sampling(sampling)),
                               .fixed_seed = arguments.reply.seed != "-1",
                               .stop_strings = arguments.reply.stop_strings,
                               .effort = chat.reasoning_effort.value_or(""),
                               .reasoning_budget = arguments.serve.reasoning_budget};
  if (chat.template_file) options.template_source = read_text(*chat.template_file);
  if (arguments.reply.max_tokens > 0) options.max_tokens = arguments.reply.max_tokens;
  if (chat.reasoning.value_or("auto") != "auto") options.thinks = chat.reasoning == "on";
  return options;
}

/// The chat model of a server. Its template is checked before its weights load.
class ServedChat {
 public:
  ServedChat(const std::filesystem::path& path, const Arguments& arguments, EngineOptions options)
      : checkpoint_(path, draft_head_of(options)),
        text_(load_text_assets(path)),
        model_(text_, model_options(arguments, text_.sampling)) {
    if (!model_.chat_fault().empty()) warn("chats will be refused: " + model_.chat_fault());
    options.prefix_cache = true;
    engine_ = load_engine(checkpoint_, options);
  }

  server::Models offer() {
    return {&service_.emplace(server::Service{model_, checkpoint_.config().vocabulary, engine_->capacity().context}),
            &generator_.emplace(*engine_)};
  }

 private:
  model::Checkpoint checkpoint_;
  TextAssets text_;
  server::ServedModel model_;
  std::unique_ptr<Engine> engine_;
  std::optional<server::Service> service_;
  std::optional<server::EngineGenerator> generator_;
};

}  // namespace

void run_serve(const Arguments& arguments) {
  // A port that is taken, or a broken template, fails before the weights load.
  server::HttpServer http(arguments.serve.http);
  if (!http.is_loopback() && arguments.serve.access.keys.empty()) {
    warn("anyone who can reach " + http.url() + " can use the model; set --api-key");
  }
  const Lineup lineup = plan_lineup(arguments);
  std::vector<Tokenizer> tokenizers;
  for (const Lineup::Member& member : lineup.encoders) tokenizers.push_back(load_text_assets(member.path).tokenizer);

  // The chat model plans and loads first, while the memory that it leaves to the encoders is still free.
  std::optional<ServedChat> chat;
  server::Models models;
  if (lineup.chat) models = chat.emplace(*lineup.chat, arguments, lineup.chat_options).offer();
  std::vector<std::unique_ptr<Encoder>> encoders;
  for (size_t i = 0; i < lineup.encoders.size(); ++i) {
    const Lineup::Member& member = lineup.encoders[i];
    encoders.push_back(load_encoder(*member.checkpoint, tokenizers[i], lineup.plans.each[i], arguments.engine));
    models.encoders.push_back({member.name, member.checkpoint->config(), tokenizers[i], *encoders.back()});
  }
  const int places = arguments.engine.parallel + arguments.serve.queue;
  server::serve(http, models, {.access = arguments.serve.access, .places = places, .log = warn});
}

}  // namespace terrace::cli
