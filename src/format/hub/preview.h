#pragma once

#include <filesystem>

#include "format/hub/remote.h"
#include "format/stand_in.h"

namespace terrace::hub {

/// Adds a file to `stand_in` with all that opening a model reads and checks: the header and the constants of a GGUF or
/// safetensors file, and the whole of any other. Returns its path.
std::filesystem::path add_preview(StandIn& stand_in, const RemoteFile& file, Remote& remote);

}  // namespace terrace::hub
