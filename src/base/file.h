#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace terrace {

/// A regular file, open for reading and mapped. Opening reads nothing. Any thread may use it.
class File {
 public:
  explicit File(std::filesystem::path path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()); }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Fills `out` from `offset` without touching the mapping, so the process's resident memory does not grow.
  void read(int64_t offset, std::span<std::byte> out) const;

  /// Another descriptor, which the caller closes. It is of this file, whatever the path names by now.
  int open_again() const;

  /// Takes the mapping's pages out of the process's resident memory. They come back when they are touched.
  void release_pages() const;

  /// How much of it has no other home than RAM, as on tmpfs. The system counts that as taken, unlike a cached file.
  int64_t bytes_held_in_ram() const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::span<const std::byte> bytes_;
};

inline constexpr int64_t kMaxTextBytes = int64_t{256} << 20;

/// The whole of a file or pipe, which may hold at most `limit` bytes.
std::string read_file(const std::filesystem::path& path, int64_t limit = kMaxTextBytes);

/// As `read_file`, without a leading UTF-8 byte order mark and with each CR LF as LF.
std::string read_text(const std::filesystem::path& path, int64_t limit = kMaxTextBytes);

}  // namespace terrace
