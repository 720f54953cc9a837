#include "model/row_cache.h"

#include <algorithm>

#include "base/numbers.h"

namespace terrace::model {

RowCache::RowCache(int64_t rows, int64_t row_bytes)
    : row_bytes_(row_bytes), entries_(round_up<int64_t>(rows, kWays)), bytes_(entries_.size() * row_bytes) {}

int64_t RowCache::bytes_for(int64_t rows, int64_t row_bytes) {
  return round_up<int64_t>(rows, kWays) * (row_bytes + int64_t{sizeof(Entry)});
}

/// The rows that are asked for are hashes already.
std::span<RowCache::Entry> RowCache::places_of(int64_t row) {
  return std::span(entries_).subspan(row % (std::ssize(entries_) / kWays) * kWays, kWays);
}

const std::byte* RowCache::find(int64_t row) {
  for (Entry& entry : places_of(row)) {
    if (entry.row != row) continue;
    entry.last_use = ++now_;
    return bytes_of(entry);
  }
  return nullptr;
}

void RowCache::add(int64_t row, const std::byte* bytes) {
  if (find(row) != nullptr) return;
  Entry& entry = *std::ranges::min_element(places_of(row), {}, &Entry::last_use);
  entry = {row, ++now_};
  std::copy_n(bytes, row_bytes_, bytes_of(entry));
}

}  // namespace terrace::model
