#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/error.h"

namespace terrace::ops {

/// Arrays in a device's memory that each have a part for every slot, or for every page. The parts of one slot or page,
/// joined, are its saved form.
class Regions {
 public:
  /// Each array has `count` parts.
  explicit Regions(int count) : count_(count) {}

  /// Registers an array whose parts have `each` values, and returns it.
  template <class T>
  T* add(T* array, int64_t each) {
    bytes_ += std::ssize(firsts_.emplace_back(std::as_writable_bytes(std::span(array, each))));
    return array;
  }

  int count() const { return count_; }
  int64_t bytes() const { return bytes_; }
  /// Each array's first part.
  std::span<const std::span<std::byte>> firsts() const { return firsts_; }

  void check(int index, std::span<const std::byte> saved) const {
    if (index < 0 || index >= count_) fail("there is no slot or page {}; there are {}", index, count_);
    if (std::ssize(saved) != bytes_) fail("a saved slot or page has {} bytes, not {}", bytes_, saved.size());
  }

  /// Checks, and then calls `visit(part, offset in the saved form)` for the parts of `index`.
  template <class Visit>
  void for_each(int index, std::span<const std::byte> saved, const Visit& visit) const {
    check(index, saved);
    for (size_t offset = 0; const std::span<std::byte> first : firsts_) {
      visit(std::span(first.data() + index * first.size(), first.size()), offset);
      offset += first.size();
    }
  }

 private:
  int count_;
  int64_t bytes_ = 0;
  std::vector<std::span<std::byte>> firsts_;
};

/// All that a device's operations keep of a sequence between steps.
struct Kept {
  Regions slots, pages;
  uint16_t *scratch_keys = nullptr, *scratch_values = nullptr;  ///< see `Capacity::scratch_pages`
};

}  // namespace terrace::ops
