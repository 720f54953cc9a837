#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "base/mapping_guard.h"

namespace terrace {

/// Fails work whose files shrink, change or cannot be read, where it would otherwise crash or go on with wrong bytes.
/// Work succeeds again once the files are whole, unless one was seen with other contents. Any thread may use it.
class FileWatch {
 public:
  /// Reads a few blocks of each, to know it by.
  explicit FileWatch(std::span<const File* const> files);

  /// Runs `work`, which may touch the files' mappings.
  void guard(const std::function<void()>& work);

 private:
  struct Watched {
    explicit Watched(const File& watched);

    /// Fails if it is not as it was.
    void look();

    const File& file;
    MappingGuard mapping;
    int64_t modified;  ///< in nanoseconds
    std::vector<std::byte> samples;
    bool changed = false;  ///< for good, since caches may have taken in its new bytes
  };

  /// Returns each mapping's mark.
  std::vector<uint64_t> begin();
  void end(std::span<const uint64_t> marks);

  std::mutex mutex_;
  std::deque<Watched> files_;
  bool troubled_ = false;  ///< when they were last looked at
};

}  // namespace terrace
