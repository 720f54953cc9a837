#pragma once

#include "engine/options.h"

namespace terrace::cli {

/// `options`, whose device is resolved, with the table of `terrace tune` if there is one. One that does not match is
/// ignored, with a warning.
EngineOptions with_tuning(EngineOptions options);

}  // namespace terrace::cli
