#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/models/files.h"
#include "engine/encoder.h"
#include "engine/engine.h"
#include "library/startup.h"

namespace terrace::cli {

/// Starts an engine, with progress on a terminal.
std::unique_ptr<Engine> load_engine(const model::Checkpoint& checkpoint, const EngineOptions& options);

/// The same for an encoder.
std::unique_ptr<Encoder> load_encoder(const model::Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                      const EncoderPlan& plan, const EngineOptions& options);

std::vector<int32_t> read_token_file(const std::filesystem::path& path);

/// The text of `-p`, or of `-f`, or else of standard input.
std::string read_input_text(const InputArguments& input);

}  // namespace terrace::cli
