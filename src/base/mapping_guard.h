#pragma once

#include "base/file.h"

namespace terrace {

/// Touching a mapped page that cannot be read, as when its file has shrunk or its disk has failed, ends a process by
/// SIGBUS. While a file has a guard, all of its mapping turns to zeros instead, and stays so until `mend`.
class MappingGuard {
 public:
  explicit MappingGuard(const File& file);
  ~MappingGuard();
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;

  /// Maps the file again if it has to, and returns a mark. What was read between two equal marks came from the file.
  uint64_t mend();

  struct Entry;

 private:
  const File& file_;
  Entry* entry_;
};

/// Returns false if the bytes are of a guarded file, and some may have been zeros in place of the file's.
bool copy_mapped(std::span<const std::byte> from, std::byte* to);

}  // namespace terrace
