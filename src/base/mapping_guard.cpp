#include "base/mapping_guard.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/error.h"

namespace terrace {

/// The signal's handler may walk the list at any time, so entries are used again and never freed.
struct MappingGuard::Entry {
  /// `turns` goes through these, round and round.
  enum State { kSound, kZeroing, kZeroed, kStates };

  std::atomic<const std::byte*> start = nullptr;
  std::atomic<size_t> bytes = 0;
  std::atomic<uint64_t> turns = 0;
  int file = -1;
  bool taken = false;
  Entry* next = nullptr;

  bool map(int flags, int descriptor) const {
    return mmap(const_cast<std::byte*>(start.load()), bytes, PROT_READ, flags | MAP_FIXED, descriptor, 0) != MAP_FAILED;
  }
};

namespace {

using GuardEntry = MappingGuard::Entry;

std::mutex guards_mutex;
std::atomic<GuardEntry*> first_guard = nullptr;
struct sigaction earlier_action;

GuardEntry* guard_of(const void* address) {
  for (GuardEntry* entry = first_guard; entry != nullptr; entry = entry->next) {
    const auto start = reinterpret_cast<uintptr_t>(entry->start.load());
    if (start != 0 && reinterpret_cast<uintptr_t>(address) - start < entry->bytes) return entry;
  }
  return nullptr;
}

/// If another thread is at it, the access is simply made again.
bool turn_to_zeros(GuardEntry& entry) {
  uint64_t turns = entry.turns;
  if (turns % GuardEntry::kStates != GuardEntry::kSound) return true;
  if (!entry.turns.compare_exchange_strong(turns, turns + 1)) return true;
  const bool mapped = entry.map(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  ++entry.turns;
  return mapped;
}

void on_bus_error(int number, siginfo_t* details, void* context) {
  GuardEntry* entry = details->si_code == BUS_ADRERR ? guard_of(details->si_addr) : nullptr;
  if (entry != nullptr && turn_to_zeros(*entry)) return;
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) return earlier_action.sa_sigaction(number, details, context);
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

}  // namespace

MappingGuard::MappingGuard(const File& file) : file_(file) {
  const std::lock_guard lock(guards_mutex);
  if (first_guard == nullptr) {
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &earlier_action);
  }
  for (entry_ = first_guard; entry_ != nullptr && entry_->taken;) entry_ = entry_->next;
  if (entry_ == nullptr) first_guard = entry_ = new Entry{.next = first_guard};
  entry_->taken = true;
  entry_->turns = 0;
  entry_->file = file.descriptor();
  entry_->bytes = file.bytes().size();
  entry_->start = file.bytes().data();
}

MappingGuard::~MappingGuard() {
  const std::lock_guard lock(guards_mutex);
  entry_->start = nullptr;
  entry_->taken = false;
}

uint64_t MappingGuard::mend() {
  for (;; std::this_thread::yield()) {
    if (const uint64_t turns = entry_->turns; turns % Entry::kStates == Entry::kSound) return turns;
    const std::lock_guard lock(guards_mutex);
    if (entry_->turns % Entry::kStates != Entry::kZeroed) continue;
    if (!entry_->map(MAP_SHARED, file_.descriptor())) fail("cannot map {} again", file_.path().string());
    ++entry_->turns;
  }
}

bool copy_mapped(std::span<const std::byte> from, std::byte* to) {
  const GuardEntry* entry = guard_of(from.data());
  const uint64_t turns = entry != nullptr ? entry->turns.load() : 0;
  std::ranges::copy(from, to);
  if (entry == nullptr) return true;
  // The last page of a file that has shrunk reads as zeros without a fault.
  struct stat status {};
  const bool is_there = fstat(entry->file, &status) == 0 && from.data() + from.size() - entry->start <= status.st_size;
  return is_there && turns % GuardEntry::kStates == GuardEntry::kSound && turns == entry->turns;
}

}  // namespace terrace
