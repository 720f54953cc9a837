#include "base/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/file_reader.h"

namespace terrace {
namespace {

[[noreturn]] void fail_with_errno(const char* action, const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, path.string(), cause);
}

std::span<const std::byte> map_whole(int descriptor, const std::filesystem::path& path) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail_with_errno("open", path);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  const void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) fail_with_errno("map", path);
  return {static_cast<const std::byte*>(address), size};
}

void read_through(int descriptor, const File& file, int64_t offset, std::span<std::byte> out) {
  if (offset < 0 || offset > file.size() || out.size() > static_cast<size_t>(file.size() - offset)) {
    fail("cannot read {} bytes at offset {} of {}, which has {}", out.size(), offset, file.path().string(),
         file.size());
  }
  while (!out.empty()) {
    const ssize_t count = pread(descriptor, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read", file.path());
    if (count == 0) fail("{} became shorter while it was open", file.path().string());
    offset += count;
    out = out.subspan(count);
  }
}

}  // namespace

File::File(std::filesystem::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_with_errno("open", path_);
  try {
    bytes_ = map_whole(descriptor_, path_);
  } catch (...) {
    close(descriptor_);
    throw;
  }
  fcntl(descriptor_, F_SETFL, 0);
}

File::~File() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  close(descriptor_);
}

void File::release_pages() const { madvise(const_cast<std::byte*>(bytes_.data()), bytes_.size(), MADV_DONTNEED); }

int64_t File::bytes_held_in_ram() const {
  struct statfs system {};
  struct stat status {};
  if (fstatfs(descriptor_, &system) != 0 || fstat(descriptor_, &status) != 0) return 0;
  const bool in_ram = system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC || system.f_type == HUGETLBFS_MAGIC;
  // Holes take nothing.
  return in_ram ? std::min<int64_t>(size(), status.st_blocks * 512) : 0;
}

void File::read(int64_t offset, std::span<std::byte> out) const { read_through(descriptor_, *this, offset, out); }

int File::open_again() const {
  const int descriptor = open(fmt::format("/proc/self/fd/{}", descriptor_).c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_with_errno("open", path_);
  return descriptor;
}

FileReader::FileReader(const File& file) : file_(file), descriptor_(file.open_again()) {}

FileReader::~FileReader() { close(descriptor_); }

void FileReader::read(int64_t offset, std::span<std::byte> out) const { read_through(descriptor_, file_, offset, out); }

std::string read_file(const std::filesystem::path& path, int64_t limit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!stream) fail_with_errno("open", path);
  std::string content;
  std::array<char, 1 << 16> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), stream.get())) {
    if (static_cast<int64_t>(content.size() + count) > limit) {
      fail("{} is larger than the limit of {} bytes", path.string(), limit);
    }
    content.append(piece.data(), count);
  }
  if (std::ferror(stream.get()) != 0) fail_with_errno("read", path);
  return content;
}

std::string read_text(const std::filesystem::path& path, int64_t limit) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string text = read_file(path, limit);
  size_t kept = 0;
  for (size_t at = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

}  // namespace terrace
