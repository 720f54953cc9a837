#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace terrace::model {

/// Keeps the rows of a table that were used last. A row can lie in any of a few places that its number chooses.
class RowCache {
 public:
  static constexpr int kWays = 8;

  /// Room for at least `rows`.
  RowCache(int64_t rows, int64_t row_bytes);
  static int64_t bytes_for(int64_t rows, int64_t row_bytes);

  /// Null if it is not there. The bytes stay until the next `add`.
  const std::byte* find(int64_t row);
  void add(int64_t row, const std::byte* bytes);

 private:
  struct Entry {
    int64_t row = -1, last_use = 0;
  };

  std::span<Entry> places_of(int64_t row);
  std::byte* bytes_of(const Entry& entry) { return &bytes_[(&entry - entries_.data()) * row_bytes_]; }

  int64_t row_bytes_, now_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::byte> bytes_;
};

}  // namespace terrace::model
