// Lets the Python tests put the text layer beside its oracles.
// Usage: text_probe [GGUF | FOLDER], with a JSON request on each line of input and a JSON answer on each of output.

#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>

#include "format/gguf.h"
#include "reply_probe.h"
#include "text/chat_format.h"
#include "text/stream.h"
#include "text/text_assets.h"
#include "text/unicode.h"

namespace terrace {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json describe(const TextAssets& assets) {
  const std::span<const int32_t> stops = assets.tokenizer.stop_tokens();
  return {{"size", assets.tokenizer.size()},
          {"bos", or_null(assets.tokenizer.bos())},
          {"eos", or_null(assets.tokenizer.eos())},
          {"stops", std::vector(stops.begin(), stops.end())},
          {"temperature", or_null(assets.sampling.temperature)},
          {"top_p", or_null(assets.sampling.top_p)},
          {"top_k", or_null(assets.sampling.top_k)},
          {"template", assets.template_source}};
}

std::string decode(const Tokenizer& tokenizer, const std::vector<int32_t>& tokens) {
  Utf8Stream stream;
  std::string text;
  for (const int32_t token : tokens) text += stream.push(tokenizer.printed(token));
  return text + stream.finish();
}

Json make_prompt(const TextAssets& assets, Json request) {
  const ChatFormat format(assets, request["template"].get<std::string>());
  const ChatPrompt prompt = format.prompt(request["prompt"], request["variables"], request.value("prefill", ""));
  return {{"text", prompt.text},
          {"tokens", prompt.tokens},
          {"turn_ends", prompt.turn_ends},
          {"start", prompt.start},
          {"format", format.call_format()}};
}

Json constrain(const Tokenizer& tokenizer, const ReplyRules& rules, Json request) {
  static const ConstraintMaker maker(tokenizer);
  if (request.contains("walk")) return walk(maker, tokenizer, rules, request["walk"]);
  const auto tokens = request["follow"].get<std::vector<int32_t>>();
  if (request.value("check_masks", false)) check_masks(tokenizer, rules, tokens);
  return follow(maker, rules, tokens);
}

Json answer(const std::optional<TextAssets>& assets, Json request) {
  if (request.contains("parse")) {
    return parse_every_way(read_rules(request["rules"]), request["parse"], request.value("cut_off", false));
  }
  if (request.contains("rules")) return constrain(assets.value().tokenizer, read_rules(request["rules"]), request);
  if (request.contains("prompt")) return make_prompt(assets.value(), request);
  if (request.contains("messages")) {
    const ChatTemplate chat = request.contains("template")
                                  ? ChatTemplate(request["template"].get<std::string>())
                                  : assets.value().chat_template(assets.value().own_template());
    return chat.render(request["messages"], request["variables"]);
  }
  if (request.contains("nfc")) return to_nfc(request["nfc"].get<std::string>());
  const Tokenizer& tokenizer = assets.value().tokenizer;
  if (request.contains("decode")) return decode(tokenizer, request["decode"].get<std::vector<int32_t>>());
  if (!request.contains("encode")) return describe(*assets);
  return tokenizer.encode(request["encode"].get<std::string>(), {.add_boundaries = request.value("boundaries", true),
                                                                 .match_control = request.value("control", true)});
}

Json try_answer(const std::optional<TextAssets>& assets, const std::string& line) try {
  return answer(assets, Json::parse(line));
} catch (const ConversationError& error) {
  return {{"raised", error.what()}};
} catch (const Error& error) {
  return {{"error", error.what()}};
}

TextAssets open(const std::filesystem::path& path) {
  return std::filesystem::is_directory(path) ? read_text_assets(path) : read_text_assets(Gguf(path));
}

}  // namespace
}  // namespace terrace

int main(int argc, char** argv) try {
  std::ios::sync_with_stdio(false);
  std::optional<terrace::TextAssets> assets;
  if (argc > 1) assets = terrace::open(argv[1]);
  for (std::string line; std::getline(std::cin, line);) std::cout << terrace::try_answer(assets, line) << '\n';
  return 0;
} catch (const terrace::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
