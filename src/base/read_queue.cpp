#include "base/read_queue.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace terrace {
namespace {

int64_t block_start(int64_t offset) { return offset - offset % DirectFile::kBlockBytes; }
int64_t blocks_end(const DiskRead& read) { return round_up(read.offset + read.bytes, DirectFile::kBlockBytes); }

}  // namespace

ReadMemory::ReadMemory(int64_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail("cannot reserve {} MiB of RAM for reading from the disk", bytes >> 20);
  madvise(address, bytes, MADV_HUGEPAGE);
  // A child process would turn pages that a device is using into copies.
  madvise(address, bytes, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(address), static_cast<size_t>(bytes)};
  // A page that is pinned for reading before it is first written would stay the system's page of zeros.
  for (int64_t at = 0; at < bytes; at += DirectFile::kBlockBytes) bytes_[at] = {};
}

ReadMemory::~ReadMemory() { munmap(bytes_.data(), bytes_.size()); }

ReadQueue::ReadQueue(Method method) : engine_(method == Method::best ? open_ring_engine() : nullptr) {
  if (!engine_) engine_ = open_thread_engine();
}

ReadQueue::~ReadQueue() {
  const auto ignore = [](const DiskRead& /*read*/, const std::string& /*error*/) {};
  for (collect(ignore); pending() > 0 && stall().empty(); collect(ignore)) wait();
}

void ReadQueue::add(const DiskRead& read) {
  if (pending() == 0) last_progress_ = std::chrono::steady_clock::now();
  if (unused_.empty()) {
    unused_.push_back(static_cast<int>(reads_.size()));
    reads_.emplace_back();
  }
  const int number = unused_.back();
  unused_.pop_back();
  reads_[number] = {read, block_start(read.offset)};
  call(number);
}

void ReadQueue::call(int number) {
  constexpr int64_t kMostBytes = 1 << 30;
  const auto& [read, next] = reads_[number];
  engine_->add({number, read.file->descriptor(), next, std::min(blocks_end(read) - next, kMostBytes),
                read.room + (next - block_start(read.offset))});
}

bool ReadQueue::conclude(const ReadEngine::Result& result, std::string& error) {
  auto& [read, next] = reads_[result.number];
  // A ring cancels the reads of a thread that ends.
  if (result.bytes == -EINTR || result.bytes == -EAGAIN || result.bytes == -ECANCELED) return false;
  if (result.bytes < 0) {
    error = fmt::format("cannot read {}: {}", read.file->file().path().string(),
                        std::generic_category().message(static_cast<int>(-result.bytes)));
    return true;
  }
  if (next + result.bytes >= read.offset + read.bytes) return true;
  if (result.bytes < DirectFile::kBlockBytes) {
    error = fmt::format("{} became shorter while it was open", read.file->file().path().string());
    return true;
  }
  next += block_start(result.bytes);
  return false;
}

void ReadQueue::collect(const std::function<void(const DiskRead&, const std::string&)>& ended) {
  if (pending() == 0) return;
  results_.clear();
  engine_->reap(results_);
  for (const ReadEngine::Result& result : results_) {
    std::string error;
    if (!conclude(result, error)) {
      call(result.number);
      continue;
    }
    const DiskRead read = reads_[result.number].read;
    read.file->forget(block_start(read.offset), blocks_end(read) - block_start(read.offset));
    reads_[unused_.emplace_back(result.number)] = {};
    last_progress_ = std::chrono::steady_clock::now();
    ended(read, error);
  }
  submit();
}

void ReadQueue::wait() const { engine_->wait(std::chrono::milliseconds(10)); }

void ReadQueue::wait_eagerly() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  for (; std::chrono::steady_clock::now() < deadline; std::this_thread::yield()) {
    if (engine_->wait({})) return;
  }
  wait();
}

std::string ReadQueue::stall() const {
  if (pending() == 0 || std::chrono::steady_clock::now() - last_progress_ < kPatience) return {};
  const auto waiting = std::ranges::find_if(reads_, [](const Pending& one) { return one.read.file != nullptr; });
  return fmt::format("cannot read {}: the disk did not answer in {} s", waiting->read.file->file().path().string(),
                     kPatience.count());
}

}  // namespace terrace
