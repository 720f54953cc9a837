#pragma once

#include <filesystem>
#include <string_view>

namespace terrace {

/// Writes a file and its folders. Another process that reads it, or writes it too, sees a whole old or new one.
/// It keeps its permissions.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace terrace
