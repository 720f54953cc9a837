#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/models/files.h"
#include "engine/encoder_plan.h"

namespace terrace::cli {

/// The models that a server is asked to hold, with the encoders' memory planned.
struct Lineup {
  struct Member {
    std::string name;
    std::filesystem::path path;
    std::unique_ptr<model::Checkpoint> checkpoint;
  };

  std::vector<ModelFiles> previews;  ///< which keep the paths of a plan valid
  std::optional<std::filesystem::path> chat;
  EngineOptions chat_options;  ///< which leave the encoders their memory
  std::vector<Member> encoders;
  EncoderPlans plans;
};

/// Reads no weights. It downloads what is missing, but for `plan` only the headers.
Lineup plan_lineup(const Arguments& arguments);

}  // namespace terrace::cli
