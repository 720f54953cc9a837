#pragma once

// What /monitor and /monitor/experts report. Both functions run on the engine's thread, and only copy.

#include "server/generator.h"
#include "server/probe.h"

namespace terrace::server {

Reading read_figures(Generator& generator, int in_hand, int places, double uptime_seconds);
Reading read_experts(Generator& generator);

}  // namespace terrace::server
