#pragma once

#include "engine/options.h"

namespace terrace::cli {

/// Tells this program from other builds.
std::string this_build();

/// `options` with the device resolved and, for a card, a policy whose kernels have passed on it.
EngineOptions with_working_kernels(EngineOptions options);

}  // namespace terrace::cli
