#include "base/replace_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"

namespace terrace {

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail("cannot create {}: {}", path.parent_path().string(), error.message());

  const std::string unfinished = fmt::format("{}.{}", path.string(), gettid());
  std::ofstream file(unfinished, std::ios::binary);
  if (const auto old = std::filesystem::status(path, error); !error) {
    std::filesystem::permissions(unfinished, old.permissions(), error);
  }
  file << bytes;
  file.close();
  if (file && std::rename(unfinished.c_str(), path.c_str()) == 0) return;
  const std::string cause = std::strerror(errno);
  std::filesystem::remove(unfinished, error);
  fail("cannot write {}: {}", path.string(), cause);
}

}  // namespace terrace
