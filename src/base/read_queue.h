#pragma once

#include <functional>
#include <string>

#include "base/direct_file.h"
#include "base/numbers.h"
#include "base/read_engine.h"

namespace terrace {

/// Bytes of a file, and the memory for the whole blocks that they lie in.
struct DiskRead {
  const DirectFile* file = nullptr;
  int64_t offset = 0, bytes = 0;
  std::byte* room = nullptr;  ///< `room_for(bytes)`, from the start of a block
  int64_t tag = 0;            ///< the caller's own

  /// At any offset.
  static int64_t room_for(int64_t bytes) {
    return round_up(bytes + DirectFile::kBlockBytes - 1, DirectFile::kBlockBytes);
  }
  /// Where the bytes land.
  const std::byte* data() const { return room + offset % DirectFile::kBlockBytes; }
};

/// Zeroed memory for reads, committed at once, as huge pages where the system allows.
class ReadMemory {
 public:
  explicit ReadMemory(int64_t bytes);
  ~ReadMemory();
  ReadMemory(const ReadMemory&) = delete;
  ReadMemory& operator=(const ReadMemory&) = delete;

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// Any number of reads at once, which end in any order. One thread uses it at a time, but for the waits.
class ReadQueue {
 public:
  enum class Method { best, threads };

  /// Shorter than a GPU waits for the host, so that a disk that hangs does not cost the device.
  static constexpr std::chrono::seconds kPatience{15};

  explicit ReadQueue(Method method = Method::best);
  /// Waits for the reads that are pending.
  ~ReadQueue();

  std::string_view method() const { return engine_->name(); }
  int pending() const { return static_cast<int>(reads_.size() - unused_.size()); }

  /// A read starts no later than the next `submit` or `collect`.
  void add(const DiskRead& read);
  void submit() { engine_->submit(); }

  /// Reports each read that has ended. `error` is empty, or a line for the user.
  void collect(const std::function<void(const DiskRead& read, const std::string& error)>& ended);
  /// Sleeps until there may be something to collect.
  void wait() const;
  /// Stays awake at first, since waking takes a good part of a small read's time.
  void wait_eagerly() const;
  /// After `collect`: a line for the user if no read has ended for `kPatience`, and otherwise empty.
  std::string stall() const;

 private:
  struct Pending {
    DiskRead read;
    int64_t next = 0;  ///< in the file: the first block that is still to come
  };

  void call(int number);
  /// Returns false if the read goes on.
  bool conclude(const ReadEngine::Result& result, std::string& error);

  std::unique_ptr<ReadEngine> engine_;
  std::vector<Pending> reads_;
  std::vector<int> unused_;
  std::vector<ReadEngine::Result> results_;
  std::chrono::steady_clock::time_point last_progress_;
};

}  // namespace terrace
