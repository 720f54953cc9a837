#include "server/served_model.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <random>

#include "server/history.h"
#include "text/byte_limit.h"

namespace terrace::server {
namespace {

constexpr std::array kEfforts = {"minimal", "low", "medium", "high", "xhigh", "max"};
constexpr std::array kRoles = {"system", "user", "assistant", "tool"};

Json first_turn() { return Json::array({{{"role", "user"}, {"content", "Hello"}}}); }

/// Arguments that a limit cut off come back in the history, and must not end the conversation.
Json read_arguments(const std::string& text) {
  if (std::optional<Json> object = parse_object(text)) return std::move(*object);
  return text.empty() ? Json::object() : Json{{"arguments", text}};
}

Json to_json(const Message& message) {
  Json result{{"role", kRoles[static_cast<int>(message.role)]}, {"content", message.text}};
  if (message.role == Role::tool) result["tool_call_id"] = message.call_id;
  if (message.role == Role::assistant) result["reasoning_content"] = message.reasoning;
  for (const ToolCall& call : message.calls) {
    const Json function{{"name", call.name}, {"arguments", read_arguments(call.arguments)}};
    result["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", function}});
  }
  return result;
}

Json to_json(const OfferedTool& offered) {
  const Tool& tool = offered.tool;
  Json function{{"name", tool.name}};
  if (!offered.description.empty()) function["description"] = offered.description;
  function["parameters"] =
      tool.parameters ? *tool.parameters : Json{{"type", "object"}, {"properties", Json::object()}};
  return {{"type", "function"}, {"function", std::move(function)}};
}

/// Where later prompts branch: after the system prompt, after the last message, and after the last query, since many
/// templates drop the thinking that follows it once another query comes.
std::vector<int> choose_checkpoints(const std::vector<Message>& messages, const std::vector<int>& turn_ends) {
  if (turn_ends.empty()) return {};
  size_t later_turns = 0;
  for (size_t i = messages.size() - 1; i > 0 && messages[i].role != Role::user; --i) {
    later_turns += messages[i].role == Role::tool && messages[i - 1].role == Role::tool ? 0 : 1;
  }
  const size_t query = turn_ends.size() - 1 - std::min(later_turns, turn_ends.size() - 1);
  std::vector<int> checkpoints{turn_ends.front(), turn_ends[query], turn_ends.back()};
  checkpoints.erase(std::unique(checkpoints.begin(), checkpoints.end()), checkpoints.end());
  return checkpoints;
}

/// In the words and with the code by which coding agents know to compact their history.
void check_length(size_t length, std::string_view unit, size_t most) {
  if (length <= most) return;
  throw ApiError(400, fmt::format("prompt is too long: {} {} > {} maximum", length, unit, most), "",
                 "context_length_exceeded");
}

void check_bytes(size_t bytes, int context) { check_length(bytes, "bytes", most_text_bytes(context)); }

}  // namespace

ServedModel::ServedModel(const TextAssets& assets, ModelOptions options)
    : options_(std::move(options)), tokenizer_(assets.tokenizer), constraints_(tokenizer_) {
  try {
    format_ = options_.template_source ? ChatFormat(assets, *options_.template_source) : ChatFormat(assets);
    format_->prompt(first_turn(), nullptr);
    learn_efforts();
  } catch (const Error& error) {
    if (options_.template_source) throw;
    chat_fault_ = error.what();
  }
}

void ServedModel::learn_efforts() {
  std::vector<int> known;  // the highest first, which wins a tie
  for (int level = std::ssize(kEfforts) - 1; level >= 0; --level) {
    try {
      format_->prompt(first_turn(), {{"enable_thinking", true}, {"reasoning_effort", kEfforts[level]}});
      known.push_back(level);
    } catch (const Error&) {
      continue;
    }
  }
  for (int level = 0; level < std::ssize(kEfforts) && !known.empty(); ++level) {
    const int nearest = std::ranges::min(known, {}, [&](int other) { return std::abs(other - level); });
    efforts_[kEfforts[level]] = kEfforts[nearest];
  }
}

Json ServedModel::variables(const Conversation& conversation) const {
  Json variables = conversation.variables ? *conversation.variables : Json::object();
  std::optional<bool> thinks = conversation.thinks;
  if (!thinks && !conversation.effort.empty()) thinks = conversation.effort != "none";
  if (!thinks) thinks = options_.thinks;
  const std::string& effort = conversation.effort.empty() ? options_.effort : conversation.effort;
  if (!thinks && !effort.empty()) thinks = effort != "none";
  if (thinks) variables["enable_thinking"] = *thinks;
  variables.erase("reasoning_effort");
  if (const auto found = efforts_.find(effort); found != efforts_.end()) variables["reasoning_effort"] = found->second;
  variables.erase("tools");
  for (const OfferedTool& tool : conversation.tools) variables["tools"].push_back(to_json(tool));
  return variables;
}

ChatPrompt ServedModel::prompt(const Conversation& conversation, int context) const {
  return render(conversation, context, nullptr);
}

std::vector<int32_t> ServedModel::encode(std::string_view text, EncodeOptions options, int context) const {
  check_bytes(text.size(), context);
  return tokenizer_.encode(text, options);
}

ChatPrompt ServedModel::render(const Conversation& conversation, int context, std::vector<int>* checkpoints) const {
  if (!chat_fault_.empty()) fail("{}", chat_fault_);
  std::vector<Message> history = conversation.messages;
  std::string prefill;
  if (conversation.continues_last) {
    prefill = std::move(history.back().text);
    history.pop_back();
  }
  history = normalise(std::move(history));
  Json messages = Json::array();
  for (const Message& message : history) messages.push_back(to_json(message));
  const Json others = variables(conversation);
  check_bytes(to_text(messages).size() + to_text(others).size() + prefill.size(), context);
  ChatPrompt prompt = format_->prompt(messages, others, prefill);
  if (checkpoints != nullptr) *checkpoints = choose_checkpoints(history, prompt.turn_ends);
  return prompt;
}

ReplyRules ServedModel::rules(const Conversation& conversation, ReplyStart start) const {
  ReplyRules rules{
      .start = start,
      .format = format_->call_format(),
      .choice = conversation.choice,
      .parallel_calls = conversation.parallel_calls,
      .answer_schema = conversation.answer_schema,
      .reasoning_budget = conversation.reasoning_budget ? conversation.reasoning_budget : options_.reasoning_budget};
  for (const OfferedTool& offered : conversation.tools) {
    if (conversation.callable && std::ranges::count(*conversation.callable, offered.tool.name) == 0) continue;
    rules.tools.push_back(offered.tool);
  }
  rules.withholds_tools = rules.tools.size() < conversation.tools.size();
  if (rules.choice == ToolChoice::kRequired && rules.tools.empty()) {
    throw ApiError(400, "tool_choice requires a call, but there is no tool to call", "tool_choice");
  }
  if (conversation.continues_last && (rules.answer_schema || rules.choice == ToolChoice::kRequired)) {
    fail("a reply that continues the last message cannot have a JSON format or a forced call");
  }
  return rules;
}

Sampling ServedModel::sampling(const Settings& settings) const {
  const Sampling& usual = options_.sampling;
  const Sampling sampling{.repeat_penalty = settings.repeat_penalty.value_or(usual.repeat_penalty),
                          .presence_penalty = settings.presence_penalty.value_or(usual.presence_penalty),
                          .frequency_penalty = settings.frequency_penalty.value_or(usual.frequency_penalty),
                          .temperature = settings.temperature.value_or(usual.temperature),
                          .top_k = settings.top_k.value_or(usual.top_k),
                          .top_p = settings.top_p.value_or(usual.top_p),
                          .min_p = settings.min_p.value_or(usual.min_p),
                          .seed = settings.seed.value_or(options_.fixed_seed ? usual.seed : std::random_device()())};
  validate(sampling);
  return sampling;
}

PreparedJob ServedModel::prepare(const Job& job, int vocabulary, int context) const {
  const Settings& settings = job.settings;
  PreparedJob prepared{.request = {.prompt = {},
                                   .max_tokens = std::max(1, settings.max_tokens.value_or(options_.max_tokens)),
                                   .sampling = sampling(settings),
                                   .top_logprobs = settings.top_logprobs},
                       .rules = {},
                       .stop_strings = settings.stop_strings.empty() ? options_.stop_strings : settings.stop_strings};
  Request& request = prepared.request;
  if (const auto* conversation = std::get_if<Conversation>(&job.input)) {
    ChatPrompt prompt = render(*conversation, context, &request.checkpoints);
    request.prompt = std::move(prompt.tokens);
    prepared.rules = rules(*conversation, prompt.start);
  } else if (const auto* text = std::get_if<std::string>(&job.input)) {
    request.prompt = encode(*text, {}, context);
  } else {
    request.prompt = std::get<std::vector<int32_t>>(job.input);
  }
  check_length(request.prompt.size(), "tokens", context);
  check_prompt(request.prompt, vocabulary, context);
  if (prepared.rules) request.constraint = constraints_.make(*prepared.rules);
  const bool has_grammar = prepared.rules && (prepared.rules->answer_schema || prepared.rules->constrains_calls());
  if (settings.ignore_stop_tokens && has_grammar) {
    throw ApiError(400, "ignore_eos cannot be set for a constrained reply", "ignore_eos");
  }
  if (!settings.ignore_stop_tokens) {
    request.stop_tokens = {tokenizer_.stop_tokens().begin(), tokenizer_.stop_tokens().end()};
  }
  return prepared;
}

}  // namespace terrace::server
