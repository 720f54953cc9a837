#include "model/ngram_table.h"

#include <algorithm>

#include "base/file.h"

namespace terrace::model {

int64_t NgramHash::row(std::span<const int32_t> tokens, int head) const {
  const size_t heads_per_order = head_sizes.size() / (multipliers.size() - 1);
  const size_t order = 2 + head / heads_per_order;
  uint64_t hash = tokens.back() * multipliers[0];
  bool cut = false;
  for (size_t back = 1; back < order; ++back) {
    cut = cut || back >= tokens.size() || tokens[tokens.size() - 1 - back] == boundary;
    hash ^= (cut ? boundary : tokens[tokens.size() - 1 - back]) * multipliers[back];
  }
  return static_cast<int64_t>(head_offsets[head] + hash % head_sizes[head]);
}

int64_t NgramHash::rows() const {
  uint64_t end = 0;
  for (int head = 0; head < heads(); ++head) end = std::max(end, head_offsets[head] + head_sizes[head]);
  return static_cast<int64_t>(end);
}

std::pair<const File*, int64_t> NgramTable::locate(int64_t row) const {
  const Part& part = *std::prev(std::ranges::upper_bound(parts, row, {}, &Part::first_row));
  return {part.file, part.offset + (row - part.first_row) * row_bytes()};
}

void NgramTable::read(std::span<const int32_t> tokens, int head, std::byte* out) const {
  const auto [file, offset] = locate(hash.row(tokens, head));
  file->read(offset, {out, static_cast<size_t>(row_bytes())});
}

}  // namespace terrace::model
