#include "cli/lineup.h"

#include "base/error.h"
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

void add_first_model(Lineup& lineup, const Arguments& arguments) {
  const EncoderArguments& flags = arguments.encoders;
  const std::filesystem::path path = locate_model(arguments.model);
  const std::string name = model_name(arguments.model);
  const Purpose asked = flags.embeds ? Purpose::embedding : Purpose::reranking;
  const Purpose purpose = flags.embeds || flags.reranks ? asked : model::purpose_of(path, name);
  if (purpose == Purpose::chat) {
    lineup.chat = path;
  } else {
    add_member(lineup, arguments.serve.alias.value_or(name), path, purpose);
  }
}

}  // namespace

Lineup plan_lineup(const Arguments& arguments) {
  const EncoderArguments& asked = arguments.encoders;
  Lineup lineup{.chat = {}, .chat_options = arguments.engine, .encoders = {}, .plans = {}};
  if (!arguments.model.empty() || asked.embedders.size() + asked.rerankers.size() == 0)
    add_first_model(lineup, arguments);
  for (const std::string& name : asked.embedders)
    add_member(lineup, model_name(name), locate_model(name), Purpose::embedding);
  for (const std::string& name : asked.rerankers)
    add_member(lineup, model_name(name), locate_model(name), Purpose::reranking);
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
