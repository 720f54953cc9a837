#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "engine/encoder.h"
#include "engine/engine.h"
#include "text/text_assets.h"

namespace terrace::cli {

/// The path that `-m` stands for, after a download if it needs one.
std::filesystem::path locate_model(const std::string& name);

/// What the API calls the model that `-m` stands for.
std::string model_name(const std::string& model);

/// Reads a model's tokenizer, template and sampling defaults, and does not look at its weights.
TextAssets load_text_assets(const std::filesystem::path& model);

/// Starts an engine, with progress on a terminal.
std::unique_ptr<Engine> load_engine(const model::Checkpoint& checkpoint, const EngineOptions& options);

/// The same for an encoder.
std::unique_ptr<Encoder> load_encoder(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                      const EncoderPlan& plan, const EngineOptions& options);

std::vector<int32_t> read_token_file(const std::filesystem::path& path);

/// The text of `-p`, or of `-f`, or else of standard input.
std::string read_input_text(const InputArguments& input);

}  // namespace terrace::cli
