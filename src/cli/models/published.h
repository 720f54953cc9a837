#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "cli/models/sketch.h"

namespace terrace::cli {

struct PublishedModel {
  std::string_view name;  ///< short, for the command line
  std::string_view hub_name;
  int64_t bytes;  ///< of its files together
  Sketch sketch;
};

/// The draft head of an architecture whose models are published without one.
struct PublishedHead {
  std::string_view repository;
  int64_t bytes;
  Sketch sketch;
};

/// The models that `terrace pull` lists, the most capable first.
std::span<const PublishedModel> published_models();

std::optional<PublishedHead> published_head(std::string_view architecture);

/// The `hf:` name for a short name, unless a file has that name. Any other stands.
std::string expand_short_name(const std::string& name);

}  // namespace terrace::cli
