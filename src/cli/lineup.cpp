#include "cli/lineup.h"

#include "base/error.h"
#include "cli/commands.h"
#include "cli/loading.h"

namespace terrace::cli {
namespace {

using model::Purpose;

void add_member(Lineup& lineup, const std::string& name, const std::filesystem::path& path, Purpose purpose) {
  for (const Lineup::Member& other : lineup.encoders) {
    if (other.name != name || other.checkpoint->config().purpose != purpose) continue;
    fail("two models for {} would have the name {}", name_of(purpose), name);
  }
  lineup.encoders.push_back({name, path, std::make_unique<model::Checkpoint>(path, purpose)});
}

/// `may_chat` is false for a model that the user has named as an encoder.
std::filesystem::path locate(Lineup& lineup, const std::string& name, const Arguments& arguments, bool may_chat) {
  if (arguments.command != run_plan) return may_chat ? locate_model(name, arguments.engine) : locate_model(name);
  ModelFiles& files = lineup.previews.emplace_back(name);
  if (may_chat && files.is_remote()) files.prepare(arguments.engine);
  return files.preview();
}

void add_first_model(Lineup& lineup, const Arguments& arguments) {
  const EncoderArguments& flags = arguments.encoders;
  const bool is_flagged = flags.embeds || flags.reranks;
  const std::filesystem::path path = locate(lineup, arguments.model, arguments, !is_flagged);
  const std::string name = model_name(arguments.model);
  const Purpose asked = flags.embeds ? Purpose::embedding : Purpose::reranking;
  const Purpose purpose = is_flagged ? asked : model::purpose_of(path, name);
  if (purpose == Purpose::chat) {
    lineup.chat = path;
  } else {
    add_member(lineup, arguments.serve.alias.value_or(name), path, purpose);
  }
}

}  // namespace

Lineup plan_lineup(const Arguments& arguments) {
  const EncoderArguments& asked = arguments.encoders;
  Lineup lineup{.previews = {}, .chat = {}, .chat_options = arguments.engine, .encoders = {}, .plans = {}};
  const auto add_members = [&](const std::vector<std::string>& names, Purpose purpose) {
    for (const std::string& name : names) {
      add_member(lineup, model_name(name), locate(lineup, name, arguments, false), purpose);
    }
  };
  if (!arguments.model.empty() || (asked.embedders.empty() && asked.rerankers.empty())) {
    add_first_model(lineup, arguments);
  }
  add_members(asked.embedders, Purpose::embedding);
  add_members(asked.rerankers, Purpose::reranking);
  if (lineup.encoders.empty()) return lineup;

  // -c and --prefill are the chat model's, if there is one.
  EngineOptions options = arguments.engine;
  if (lineup.chat) options.context = options.prefill = 0;
  if (asked.window > 0) options.context = asked.window;
  std::vector<const model::Checkpoint*> checkpoints;
  for (const Lineup::Member& member : lineup.encoders) checkpoints.push_back(member.checkpoint.get());
  lineup.plans = plan_encoders(checkpoints, options);
  lineup.chat_options.reserve = lineup.plans.reserve();
  return lineup;
}

}  // namespace terrace::cli
