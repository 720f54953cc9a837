#pragma once

#include <filesystem>
#include <string>

#include "engine/options.h"
#include "terrace/common.h"

namespace terrace::library {

/// Fails on a value out of range.
EngineOptions engine_options(const LoadOptions& options);

/// The path that a model's name stands for, after a download if it needs one.
std::filesystem::path locate(const std::string& name, const LoadOptions& options);

}  // namespace terrace::library
