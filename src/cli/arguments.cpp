#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <random>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/engine_options.h"
#include "cli/serve_options.h"
#include "cli/terminal.h"
#include "library/startup.h"

namespace terrace::cli {
namespace {

constexpr const char* kDefaultModel = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr const char* kDefaultEmbedder = "hf:Qwen/Qwen3-Embedding-0.6B";
constexpr const char* kDefaultReranker = "hf:Qwen/Qwen3-Reranker-0.6B";

/// For a command whose one plain word is the model.
constexpr const char* kModelOrWord = "model,-m,--model";

constexpr const char* kExamples = R"(Examples:
  terrace                              chat with a small model, downloaded on first use
  terrace pull                         list the models that suit this machine
  terrace pull flash-next:q2_0         download one, with its draft head
  terrace chat -m flash-next:q2_0      chat with it here
  terrace serve -m flash-next:q2_0     serve it to a browser and to apps, at http://127.0.0.1:8080
  terrace plan hf:OWNER/REPO:Q4_K_M    see whether another model fits, before downloading it
  terrace chat -m model.gguf           chat with a file that you have

`terrace COMMAND --help` lists a command's options.)";

/// Keeps an empty value, which CLI11 would take for none.
CLI::Option* add_text(CLI::App& app, const std::string& names, std::optional<std::string>& value,
                      const std::string& help) {
  return app.add_option_function<std::string>(
      names, [&value](const std::string& text) { value = text; }, help);
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name, void (*run)(const Arguments&),
                      const std::string& summary, std::initializer_list<const char*> examples) {
  CLI::App& command = *app.add_subcommand(name, summary)->group("Commands");
  std::string footer = examples.size() > 1 ? "Examples:" : "Example:";
  for (const char* example : examples) footer += trim_end(fmt::format("\n  terrace {} {}", name, example));
  command.footer(footer);
  command.callback([&arguments, run] { arguments.command = run; });
  return command;
}

CLI::Option* add_model(CLI::App& app, Arguments& arguments, const std::string& names = "-m,--model") {
  return app
      .add_option(names, arguments.model, "A GGUF, a safetensors folder, hf:OWNER/REPO[:QUANT] or a name from `pull`")
      ->type_name("MODEL");
}

/// Values between commas, in one word.
CLI::Option* as_list(CLI::Option* option) {
  return option->delimiter(',')->allow_extra_args(false)->take_all()->type_name("N,...");
}

void add_reply(CLI::App& app, ReplyArguments& reply) {
  const auto add = [&](const std::string& names, auto& value, const std::string& help) {
    return app.add_option(names, value, help)->group("Sampling");
  };
  add("-n,--n-predict", reply.max_tokens, "The most tokens in a reply (default: -1, no limit)");
  add("--temperature,--temp", reply.temperature, "0 always takes the most likely token");
  add("--top-k", reply.top_k, "Keep the k most likely tokens; 0 keeps all");
  add("--top-p", reply.top_p, "Keep the most likely tokens that hold this probability");
  add("--min-p", reply.min_p, "Keep tokens at least this many times as likely as the best");
  add("--repeat-penalty", reply.repeat_penalty, "Divides the logits of tokens seen before; 1 is off");
  add("--presence-penalty", reply.presence_penalty, "Lowers the logits of tokens in the reply");
  add("--frequency-penalty", reply.frequency_penalty, "The same, once for each occurrence");
  add("-s,--seed", reply.seed, "The same seed gives the same reply (default: -1, random)")->type_name("INT");
  add("--stop", reply.stop_strings, "End the reply before this text; may be repeated")
      ->allow_extra_args(false)
      ->take_all();
}

CLI::Option* add_prompt(CLI::App& app, InputArguments& input) {
  return add_text(app, "-p,--prompt", input.text, "The text");
}

CLI::Option* add_text_file(CLI::App& app, InputArguments& input) {
  return add_text(app, "-f,--file", input.text_file, "A file of UTF-8 text")->type_name("FILE");
}

CLI::Option* add_token_file(CLI::App& app, InputArguments& input) {
  return add_text(app, "--tokens", input.token_file, "A file of decimal ids separated by white space")
      ->type_name("FILE");
}

void add_chat(CLI::App& app, Arguments& arguments) {
  CLI::App& chat = add_command(app, arguments, "chat", run_chat, "Chat in the terminal (the default)",
                               {"-m flash-next:q2_0 -c 65536", "-m model.gguf --system \"Answer in one sentence.\"",
                                "-m model.gguf --reasoning off < questions.txt > answers.txt"});
  add_model(chat, arguments, kModelOrWord);
  add_text(chat, "--system,--system-prompt", arguments.chat.system, "The system message");
  add_text(chat, "--chat-template", arguments.chat.template_file, "A Jinja template to use in place of the model's")
      ->type_name("FILE");
  add_text(chat, "--reasoning", arguments.chat.reasoning, "Whether the model thinks before it answers")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  add_text(chat, "--reasoning-effort", arguments.chat.reasoning_effort, "A level that the template knows, such as low");
  chat.add_flag("--no-history", arguments.chat.no_history, "Neither read nor save the messages that Up recalls");
  add_reply(chat, arguments.reply);
  add_engine(chat, arguments.engine, fmt::format("Tokens in a conversation (default: at most {})", kDefaultContext));
  add_drafts(chat, arguments.engine, arguments.engine.draft_window);
  add_prefix_cache(chat, arguments.engine);
}

/// With one of these models and no `-m`, there is no chat model.
void add_encoders(CLI::App& app, Arguments& arguments) {
  EncoderArguments& encoders = arguments.encoders;
  const std::string group = "Embedding and reranking";
  const auto add_models = [&](const std::string& name, std::vector<std::string>& models, const std::string& help) {
    app.add_option(name, models, help + "; may be repeated")
        ->group(group)
        ->type_name("MODEL")
        ->allow_extra_args(false)
        ->take_all();
  };
  add_models("--embedding-model", encoders.embedders, "An embedder to hold as well");
  add_models("--reranking-model", encoders.rerankers, "A reranker to hold as well");
  CLI::Option* embeds =
      app.add_flag("--embedding,--embeddings", encoders.embeds, "-m is an embedder, whatever its name");
  app.add_flag("--reranking,--rerank", encoders.reranks, "-m is a reranker, whatever its name")
      ->group(group)
      ->excludes(embeds->group(group));
  app.add_option("--encoder-ctx", encoders.window, "Tokens in one of their inputs (default: at most 8192)")
      ->group(group)
      ->check(between(1, kMaxContext));
}

void add_serve(CLI::App& app, Arguments& arguments) {
  CLI::App& serve =
      add_command(app, arguments, "serve", run_serve, "Serve a web page, and OpenAI's and Anthropic's APIs",
                  {"-m flash-next:q2_0", "-m model.gguf -c 131072 --parallel 4 --host 0.0.0.0 --api-key KEY",
                   "-m model.gguf --device cuda:0,cuda:1 --kv int8"});
  add_model(serve, arguments, kModelOrWord);
  add_serve_options(serve, arguments);
  add_encoders(serve, arguments);
  add_reply(serve, arguments.reply);
  add_engine(serve, arguments.engine, fmt::format("Tokens in one request (default: at most {})", kDefaultContext));
  add_drafts(serve, arguments.engine, arguments.engine.draft_window);
  add_prefix_cache(serve, arguments.engine);
  add_pool(serve, arguments.engine);
}

void add_pull(CLI::App& app, Arguments& arguments) {
  CLI::App& pull =
      add_command(app, arguments, "pull", run_pull, "List the models that suit this machine, or download one",
                  {"", "-c 131072 --ram 48G", "flash-next:q2_0", "hf:OWNER/REPO:Q4_K_M --draft off"});
  CLI::Option* model = add_model(pull, arguments, kModelOrWord);
  model->description("A name from the list, or hf:OWNER/REPO[:QUANT]");
  pull.add_flag("--json", arguments.json, "Print the list as one JSON object")->excludes(model);
  add_engine(pull, arguments.engine, fmt::format("Tokens in a conversation (default: at most {})", kDefaultContext));
  add_draft_window(pull, arguments.engine.draft_window)->description("With off, no draft head is counted or fetched");
}

void add_generate(CLI::App& app, Arguments& arguments) {
  CLI::App& generate = add_command(app, arguments, "generate", run_generate, "Continue a text, greedily by default",
                                   {"-m model.gguf -p \"Once upon a time\" -n 64 --temperature 0.8 --seed 1"});
  add_model(generate, arguments)->required();
  CLI::Option* prompt = add_prompt(generate, arguments.input);
  CLI::Option* file = add_text_file(generate, arguments.input)->excludes(prompt);
  add_token_file(generate, arguments.input)->excludes(prompt)->excludes(file);
  generate.add_flag("--ids", arguments.generate.ids, "Print token ids in place of text");
  add_reply(generate, arguments.reply);
  generate.add_flag("--ignore-eos", arguments.reply.ignore_stop_tokens, "Go on past stop tokens")->group("Sampling");
  add_engine(generate, arguments.engine, "Tokens of prompt and reply (default: as many as needed)");
  add_drafts(generate, arguments.engine, arguments.engine.draft_window);
}

/// What `embed` and `rerank` share.
void add_retrieval(CLI::App& app, Arguments& arguments, const std::string& instruction_help) {
  add_model(app, arguments);
  app.add_option("file,-f,--file", arguments.retrieval.file, "A text a line, or JSON Lines (default: standard input)")
      ->type_name("FILE");
  app.add_option("--format", arguments.retrieval.format, "Of the file (default: by its name and first line)")
      ->check(CLI::IsMember({"auto", "text", "jsonl"}));
  add_text(app, "--instruction", arguments.retrieval.instruction, instruction_help);
  app.add_flag("--truncate", arguments.retrieval.truncates, "Cut a text that is too long, and do not refuse it");
  add_engine(app, arguments.engine, "The most tokens in one prompt (default: the model's)");
}

void add_embed(CLI::App& app, Arguments& arguments) {
  CLI::App& embed = add_command(app, arguments, "embed", run_embed, "Turn each text of a file into a vector",
                                {"-m Qwen3-Embedding-0.6B-Q8_0.gguf passages.txt > vectors.jsonl"});
  add_retrieval(embed, arguments, "The texts are queries for this task");
  embed.add_flag("--queries", arguments.retrieval.as_queries, "The texts are queries, by default for a web search");
  embed.add_option("--dimensions", arguments.retrieval.dimensions, "The width of the vectors (default: the model's)")
      ->check(between(1, kMaxContext));
}

void add_rerank(CLI::App& app, Arguments& arguments) {
  CLI::App& rerank = add_command(app, arguments, "rerank", run_rerank, "Score each text of a file against a query",
                                 {"-q \"Why build terraces?\" --top-n 5 passages.txt"});
  add_text(rerank, "-q,--query", arguments.retrieval.query, "The query")->required();
  add_retrieval(rerank, arguments, "The task (default: a web search)");
  rerank.add_option("--top-n", arguments.retrieval.top, "Print the best n, best first (default: all, in order)")
      ->check(between(1, std::numeric_limits<int>::max()));
}

void add_logits(CLI::App& app, Arguments& arguments) {
  CLI::App& logits = add_command(app, arguments, "logits", run_logits, "Save the logits of every position",
                                 {"-m model.gguf --tokens tokens.txt -o logits.npy"});
  add_model(logits, arguments)->required();
  add_token_file(logits, arguments.input)->required();
  logits.add_option("-o,--output", arguments.logits.output, "A float32 .npy array of [positions, vocabulary]")
      ->type_name("FILE")
      ->required();
  logits.add_option("--step", arguments.logits.step, "Read by decode steps of this many tokens, not as a prompt")
      ->check(between(1, kMaxContext));
  add_engine(logits, arguments.engine, "The most tokens (default: as many as needed)");
}

void add_tokenize(CLI::App& app, Arguments& arguments) {
  CLI::App& tokenize =
      add_command(app, arguments, "tokenize", run_tokenize, "Print the token ids of a text or of standard input",
                  {"-m model.gguf -f story.txt > tokens.txt"});
  add_model(tokenize, arguments)->required();
  CLI::Option* prompt = add_prompt(tokenize, arguments.input);
  add_text_file(tokenize, arguments.input)->excludes(prompt);
  tokenize.add_flag("--pieces", arguments.tokenize.pieces, "Print a token a line, with its text");
  tokenize.add_flag("--no-bos", arguments.tokenize.no_boundaries, "Add no BOS or EOS, even if the model asks for it");
  tokenize.add_flag("--no-parse-special", arguments.tokenize.no_control, "Read control tokens' names as plain text");
}

void add_perplexity(CLI::App& app, Arguments& arguments) {
  CLI::App& perplexity = add_command(app, arguments, "perplexity", run_perplexity,
                                     "Measure how well a model predicts a text", {"-m model.gguf -f story.txt"});
  add_model(perplexity, arguments)->required();
  CLI::Option* file = add_text_file(perplexity, arguments.input);
  add_token_file(perplexity, arguments.input)->excludes(file);
  perplexity.add_flag("--json", arguments.json, "Print one JSON object");
  add_engine(perplexity, arguments.engine, "Tokens in a window (default: 2048)");
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& inspect = add_command(app, arguments, "inspect", run_inspect, "Check and describe a model's files",
                                  {"-m model.gguf", "-m hf:OWNER/REPO:Q4_K_M --tensors"});
  add_model(inspect, arguments, kModelOrWord)->required();
  inspect.add_flag("--metadata", arguments.inspect.metadata, "List a GGUF's keys instead, whatever its architecture");
  inspect.add_flag("--tensors", arguments.inspect.tensors, "List the tensors instead, whatever the architecture");
}

void add_plan(CLI::App& app, Arguments& arguments) {
  CLI::App& plan =
      add_command(app, arguments, "plan", run_plan, "Show where a model's memory would go, without loading",
                  {"-m model.gguf --vram 12G -c 40960", "-m hf:OWNER/REPO:Q4_K_M --json"});
  add_model(plan, arguments, kModelOrWord);
  add_encoders(plan, arguments);
  plan.add_option("--parallel", arguments.engine.parallel, "Requests at once (default: 1)");
  plan.add_flag("--json", arguments.json, "Print one JSON object");
  add_engine(plan, arguments.engine, fmt::format("Tokens in one request (default: at most {})", kDefaultContext));
  add_drafts(plan, arguments.engine, arguments.engine.draft_window);
  add_prefix_cache(plan, arguments.engine);
  add_pool(plan, arguments.engine);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& bench = add_command(app, arguments, "bench", run_bench, "Measure prompt and decode speed",
                                {"-m model.gguf --prompt 4096 --generate 256 --json"});
  add_model(bench, arguments)->required();
  as_list(bench.add_option("-p,--prompt", arguments.bench.prompts, "Tokens in each prompt (default: 512)"))
      ->check(between(1, kMaxContext));
  bench.add_option("-n,--generate", arguments.bench.generate, "Tokens in each reply (default: 128)")
      ->check(between(0, kMaxContext));
  as_list(bench.add_option("--parallel", arguments.bench.parallel, "Requests at once (default: 1)"))
      ->check(between(1, kMaxParallel));
  bench.add_option("-r,--runs", arguments.bench.runs, "Runs to take the median of (default: 3)")
      ->check(between(1, 1000));
  bench.add_flag("--profile", arguments.bench.profile, "Add the time and bytes of each stage");
  bench.add_flag("--json", arguments.json, "Print a JSON object for each job");
  bench.add_option("--temperature,--temp", arguments.reply.temperature, "Sample, with fixed seeds (default: greedy)");
  bench.add_option("--top-k", arguments.reply.top_k, "Keep the k most likely tokens; 0 keeps all");
  bench.add_option("--top-p", arguments.reply.top_p, "Keep the most likely tokens that hold this probability");
  add_engine(bench, arguments.engine, "Tokens in one request (default: as many as needed)");
  as_list(add_drafts(bench, arguments.engine, arguments.bench.draft_windows))->type_name("WINDOW,...");
}

void add_selftest(CLI::App& app, Arguments& arguments) {
  CLI::App& selftest = add_command(app, arguments, "selftest", run_selftest,
                                   "Check a device's kernels, without a model", {"--device cuda:0"});
  selftest.add_option("--form", arguments.selftest.form, "How much to check (default: full)")
      ->check(CLI::IsMember({"brief", "quick", "full"}));
  selftest.add_option("--case", arguments.selftest.filter, "Only the cases that have this in their name");
  selftest.add_option("--device", arguments.engine.device, "As for the other commands; each GPU of a list is checked");
  selftest.add_option("-t,--threads", arguments.engine.threads, "CPU threads (default: one a physical core)");
  selftest.add_option("--policy", arguments.engine.policy, "Kernel choices, as key=value,...");
}

void add_tune(CLI::App& app, Arguments& arguments) {
  CLI::App& tune = add_command(app, arguments, "tune", run_tune, "Measure a GPU's fastest launches for a model",
                               {"-m model.gguf --vram 12G"});
  add_model(tune, arguments)->required();
  as_list(tune.add_option("--decode", arguments.tune.decode_rows, "Rows of decode steps; 0 for none (default: 1 to 8)"))
      ->check(between(0, ops::kMaxWindow));
  as_list(tune.add_option("--prompt", arguments.tune.prompt_rows, "The same for prompts (default: 64 to --prefill)"))
      ->check(between(0, kMaxPrefill));
  add_engine(tune, arguments.engine, fmt::format("Tokens in one request (default: at most {})", kDefaultContext));
}

/// CLI11 would turn every seed that is too large into the same one.
uint64_t parse_seed(std::string_view text) {
  if (text == "-1") return std::random_device()();
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("the seed is '{}', but must be from 0 to 2^64 - 1, or -1 for a random one", text);
  }
  return seed;
}

/// A line that names no command is a call of `chat`, and `help X` is `X --help`. CLI11 wants the words last first.
std::vector<std::string> reversed_words(std::span<const char* const> words) {
  std::vector<std::string> reversed(words.rbegin(), words.rend());
  const std::string first = words.empty() ? "-" : words.front();
  if (first == "help") {
    reversed.pop_back();
    reversed.insert(reversed.begin(), "--help");
  } else if (first.starts_with('-') && first != "-h" && first != "--help" && first != "--version") {
    reversed.emplace_back("chat");
  }
  return reversed;
}

/// For a call without `-m`.
std::string default_model(const Arguments& arguments) {
  const EncoderArguments& encoders = arguments.encoders;
  const bool has_encoders = !encoders.embedders.empty() || !encoders.rerankers.empty();
  if (arguments.command == run_pull) return "";
  if (arguments.command == run_plan && !has_encoders) fail("model is required");
  if (arguments.command == run_embed || encoders.embeds) return kDefaultEmbedder;
  if (arguments.command == run_rerank || encoders.reranks) return kDefaultReranker;
  return has_encoders ? "" : kDefaultModel;
}

/// What CLI11 does not check.
void validate(const Arguments& arguments) {
  validate(arguments.engine);
  validate(arguments.reply.sampling({}));
  if (arguments.reply.max_tokens < 1 && arguments.reply.max_tokens != -1) {
    fail("-n is {}, but must be at least 1, or -1 for no limit", arguments.reply.max_tokens);
  }
  if (arguments.command == run_tune && device_list(arguments.engine.device).size() > 1) {
    fail("tune measures one GPU at a time, so --device must name one; run it once for each");
  }
  if (arguments.retrieval.query == "") fail("the query is empty");
  const InputArguments& input = arguments.input;
  if (input.text || input.text_file || input.token_file) return;
  if (arguments.command == run_generate) fail("generate needs -p TEXT, -f FILE or --tokens FILE");
  if (arguments.command == run_perplexity) fail("perplexity needs -f FILE or --tokens FILE");
}

}  // namespace

Sampling ReplyArguments::sampling(Sampling defaults) const {
  return {.repeat_penalty = repeat_penalty.value_or(defaults.repeat_penalty),
          .presence_penalty = presence_penalty.value_or(defaults.presence_penalty),
          .frequency_penalty = frequency_penalty.value_or(defaults.frequency_penalty),
          .temperature = temperature.value_or(defaults.temperature),
          .top_k = top_k.value_or(defaults.top_k),
          .top_p = top_p.value_or(defaults.top_p),
          .min_p = min_p.value_or(defaults.min_p),
          .seed = parse_seed(seed)};
}

Arguments parse_arguments(std::span<const char* const> words) {
  Arguments arguments;
  arguments.engine.history_folder = cache_folder();
  arguments.engine.warn = warn;

  CLI::App app("Terrace runs large language models on one PC.", "terrace");
  app.get_formatter()->column_width(36);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.set_version_flag("--version", "terrace " TERRACE_VERSION, "Print the version and exit");
  app.footer(kExamples);
  app.require_subcommand(1);
  for (const auto add : {add_pull, add_chat, add_serve, add_generate, add_embed, add_rerank, add_logits, add_tokenize,
                         add_perplexity, add_inspect, add_plan, add_bench, add_selftest, add_tune}) {
    add(app, arguments);
  }

  try {
    app.parse(reversed_words(words));
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return {};
  } catch (const CLI::CallForVersion& version) {
    print(std::string(version.what()) + "\n");
    return {};
  } catch (const CLI::ParseError& error) {
    if (app.get_subcommands().empty()) fail("'{}' is not a command", words.front());
    fail("{}", error.what());
  }
  if (const CLI::Option* model = app.get_subcommands().front()->get_option_no_throw("--model"); model && !*model) {
    arguments.model = default_model(arguments);
    arguments.model_is_default = true;
  }
  validate(arguments);
  return arguments;
}

}  // namespace terrace::cli
