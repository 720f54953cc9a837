#pragma once

#include "engine/options.h"

namespace terrace::cli {

/// Prints what each published model would need with `options`, and whether this machine has it. Makes no request.
void print_catalogue(const EngineOptions& options, bool as_json);

}  // namespace terrace::cli
