#pragma once

#include "base/file.h"

namespace terrace {

/// One thread's own opening of a file. Threads that share a descriptor queue for it, which takes longer than a small
/// read from the page cache does.
class FileReader {
 public:
  explicit FileReader(const File& file);
  ~FileReader();
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;

  /// As `File::read`.
  void read(int64_t offset, std::span<std::byte> out) const;

 private:
  const File& file_;
  int descriptor_;
};

}  // namespace terrace
