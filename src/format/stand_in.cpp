#include "format/stand_in.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace terrace {

namespace fs = std::filesystem;

StandIn::StandIn() {
  std::string pattern = fs::temp_directory_path() / "terrace-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot create {}: {}", pattern, std::strerror(errno));
  root_ = pattern;
}

StandIn::~StandIn() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
  for (const auto& [name, descriptor] : descriptors_) close(descriptor);
}

fs::path StandIn::add(const std::string& name, int64_t size) {
  remove(name);
  const int descriptor = memfd_create("stand-in", MFD_CLOEXEC);
  if (descriptor >= 0) descriptors_[name] = descriptor;
  if (descriptor < 0 || ftruncate(descriptor, size) != 0) {
    fail("cannot make a stand-in for {}: {}", name, std::strerror(errno));
  }
  fs::path link = folder() / name;
  fs::create_directories(link.parent_path());
  fs::create_symlink(fmt::format("/proc/self/fd/{}", descriptor), link);
  return link;
}

void StandIn::write(const std::string& name, int64_t offset, std::string_view bytes) {
  if (pwrite(descriptors_.at(name), bytes.data(), bytes.size(), offset) != std::ssize(bytes)) {
    fail("cannot write to the stand-in for {}: {}", name, std::strerror(errno));
  }
}

void StandIn::remove(const std::string& name) {
  if (const auto entry = descriptors_.extract(name)) {
    close(entry.mapped());
    fs::remove(folder() / name);
  }
}

}  // namespace terrace
