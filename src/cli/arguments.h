#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/serve.h"
#include "engine/options.h"
#include "engine/sampler.h"

namespace terrace::cli {

/// Where a command's text or tokens come from. At most one is set.
struct InputArguments {
  std::optional<std::string> text, text_file, token_file;
};

/// How a reply is sampled and when it ends. What is empty takes the command's default.
struct ReplyArguments {
  int max_tokens = -1;  ///< -1 for no limit
  std::optional<float> temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
  std::optional<int> top_k;
  std::string seed = "-1";  ///< in decimal; -1 for a random one
  std::vector<std::string> stop_strings;
  bool ignore_stop_tokens = false;

  Sampling sampling(Sampling defaults) const;
};

/// The embedders and rerankers of a server.
struct EncoderArguments {
  bool embeds = false, reranks = false;  ///< with the model of `-m`
  std::vector<std::string> embedders, rerankers;
  int window = 0;
};

/// A parsed command line. Each command reads the fields that it has options for.
struct Arguments {
  void (*command)(const Arguments&) = nullptr;

  std::string model;
  bool model_is_default = false;
  EngineOptions engine;
  InputArguments input;
  ReplyArguments reply;
  ServeArguments serve;
  EncoderArguments encoders;
  bool json = false;

  struct {
    std::optional<std::string> system, template_file, reasoning, reasoning_effort;
    bool no_history = false;
  } chat;
  struct {
    bool ids = false;
  } generate;
  struct {
    std::string file = "-", format = "auto";
    std::optional<std::string> query, instruction;
    bool as_queries = false, truncates = false;
    int dimensions = 0, top = 0;
  } retrieval;
  struct {
    std::string output;
    int step = 0;
  } logits;
  struct {
    bool pieces = false, no_boundaries = false, no_control = false;
  } tokenize;
  struct {
    bool metadata = false, tensors = false;
  } inspect;
  struct {
    std::vector<int> prompts{512}, parallel{1}, draft_windows{kAutoWindow};  ///< each combination is a job
    int generate = 128, runs = 3;
    bool profile = false;
  } bench;
  struct {
    std::string form = "full", filter;
  } selftest;
  struct {
    std::vector<int> decode_rows{1, 2, 3, 4, 5, 6, 7, 8};
    std::vector<int> prompt_rows;  ///< empty for the prompt step's, and each power of two below
  } tune;
};

/// `words` follow the program's name. Fails on a wrong call. After `--help` or `--version`, which it answers, there is
/// no command.
Arguments parse_arguments(std::span<const char* const> words);

}  // namespace terrace::cli
