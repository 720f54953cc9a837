#pragma once

// The file in which `terrace tune` keeps what it chose for one device.

#include <filesystem>
#include <string>

#include "backend/gpu/tuning.h"

namespace terrace::tune {

/// What a table was measured with. It says nothing about any other.
struct TableKey {
  std::string chip, libraries, build;
  std::string policy;  ///< the keys that the GPU acts on
};

/// `device` is a resolved name, such as "cuda:0".
std::filesystem::path table_path(const std::filesystem::path& folder, std::string device);

void write_table(const std::filesystem::path& path, const TableKey& key, const gpu::Tuning& tuning);

/// Fails, naming the cause, on a file that is damaged, of another version or for another key.
gpu::Tuning read_table(const std::filesystem::path& path, const TableKey& key);

}  // namespace terrace::tune
