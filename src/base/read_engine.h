#pragma once

// The two ways in which a `ReadQueue` reaches the system.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace terrace {

class ReadEngine {
 public:
  /// The arguments of one `pread`.
  struct Call {
    int number, descriptor;
    int64_t offset, bytes;
    std::byte* to;
  };

  struct Result {
    int number;
    int64_t bytes;  ///< or the negated error
  };

  virtual ~ReadEngine() = default;

  virtual std::string_view name() const = 0;
  virtual void add(const Call& call) = 0;
  virtual void submit() = 0;
  /// Appends those that have ended.
  virtual void reap(std::vector<Result>& results) = 0;
  /// Returns true as soon as there is something to reap. Other threads may make the other calls meanwhile.
  virtual bool wait(std::chrono::milliseconds time) = 0;
};

/// Null where the system refuses io_uring, as most containers do.
std::unique_ptr<ReadEngine> open_ring_engine();
std::unique_ptr<ReadEngine> open_thread_engine();

}  // namespace terrace
