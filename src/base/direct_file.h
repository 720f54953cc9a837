#pragma once

#include "base/file.h"

namespace terrace {

/// A file, opened again for reads that leave nothing in the page cache. Where its file system has no direct reads, they
/// go through the cache, and `forget` cleans up after them.
class DirectFile {
 public:
  /// Reads start and end at multiples of this, in the file and in memory.
  static constexpr int64_t kBlockBytes = 4096;

  explicit DirectFile(const File& file);
  ~DirectFile();
  DirectFile(const DirectFile&) = delete;
  DirectFile& operator=(const DirectFile&) = delete;

  const File& file() const { return file_; }
  int descriptor() const { return descriptor_; }
  bool is_direct() const { return direct_; }

  /// Called after each read.
  void forget(int64_t offset, int64_t bytes) const;

 private:
  const File& file_;
  int descriptor_;
  bool direct_;
};

/// Takes a file out of the page cache, but for the pages that some process has mapped.
void drop_from_page_cache(const File& file);

/// Whether a byte of the file is in the page cache; false if the file system cannot tell.
bool is_in_page_cache(const File& file, int64_t offset);

}  // namespace terrace
