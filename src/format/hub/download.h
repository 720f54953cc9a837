#pragma once

#include <filesystem>
#include <span>

#include "format/hub.h"
#include "format/hub/cache.h"
#include "format/hub/remote.h"

namespace terrace::hub {

/// Puts each file in its place in `snapshot`. Fails before the first byte unless the disk has room for all of them.
void fill_snapshot(const RepoCache& cache, const std::filesystem::path& snapshot, std::span<const RemoteFile> files,
                   Remote& remote, const DownloadObserver& observer);

}  // namespace terrace::hub
