#include "model/ngram_reader.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"

namespace terrace::model {
namespace {

constexpr int kRowsUnderWay = 256;
constexpr int64_t kLeastRowCacheBytes = 16 << 20;

/// With half as many, rows that were read ahead would often push each other out.
int64_t cached_rows(const NgramTable& table, int64_t most_rows) {
  return std::min(std::max(2 * most_rows, kLeastRowCacheBytes / table.row_bytes()), table.hash.rows());
}

int64_t rooms_bytes(const NgramTable& table) { return kRowsUnderWay * DiskRead::room_for(table.row_bytes()); }

}  // namespace

NgramReader::NgramReader(const NgramTable& table, int64_t most_rows, ReadQueue::Method method)
    : table_(table),
      row_bytes_(table.row_bytes()),
      cache_(cached_rows(table, most_rows), row_bytes_),
      memory_(rooms_bytes(table)),
      queue_(method) {
  for (const NgramTable::Part& part : table.parts) files_.try_emplace(part.file, *part.file);
  for (int i = 0; i < kRowsUnderWay; ++i) free_rooms_.push_back(&memory_.bytes()[i * DiskRead::room_for(row_bytes_)]);
  misses_.reserve(most_rows);
}

int64_t NgramReader::bytes_for(const NgramTable& table, int64_t most_rows) {
  return RowCache::bytes_for(cached_rows(table, most_rows), table.row_bytes()) + rooms_bytes(table) +
         most_rows * int64_t{sizeof(Miss)};
}

void NgramReader::read(std::span<const int64_t> rows, std::byte* out) {
  // After a stall some reads are still under way, and their rows would be left out.
  if (const std::string stall = settle(); !stall.empty()) fail("{}", stall);
  list_misses(rows, out);
  if (const std::string error = read_misses(out); !error.empty()) fail("{}", error);
}

void NgramReader::expect(std::span<const int64_t> rows) try {
  ahead_ = {};
  collect(nullptr);
  if (rows.size() <= free_rooms_.size()) {
    list_misses(rows, nullptr);
    start_reads(misses_.begin());
    return;
  }
  ahead_ = std::jthread([this, kept = std::vector(rows.begin(), rows.end())](const std::stop_token& stop) {
    list_misses(kept, nullptr);
    read_misses(nullptr, stop);
  });
} catch (const std::system_error& error) {
  fail("cannot start a thread to read n-gram rows: {}", error.what());
}

int64_t NgramReader::count_reads() {
  if (ahead_.joinable()) ahead_.join();
  return reads_;
}

std::string NgramReader::settle() {
  ahead_ = {};
  misses_.clear();
  return read_misses(nullptr);
}

std::vector<NgramReader::Miss>::iterator NgramReader::start_reads(std::vector<Miss>::iterator next) {
  for (; next != misses_.end() && !free_rooms_.empty(); free_rooms_.pop_back(), ++reads_) {
    const auto [file, offset] = table_.locate(next->row);
    queue_.add({&files_.at(file), offset, row_bytes_, free_rooms_.back(), next->row});
    under_way_.insert(next->row);
    next = std::ranges::upper_bound(next, misses_.end(), next->row, {}, &Miss::row);
  }
  queue_.submit();
  return next;
}

void NgramReader::list_misses(std::span<const int64_t> rows, std::byte* out) {
  misses_.clear();
  for (int64_t place = 0; place < std::ssize(rows); ++place) {
    const std::byte* cached = cache_.find(rows[place]);
    if (cached == nullptr && !under_way_.contains(rows[place])) misses_.push_back({rows[place], place});
    if (cached != nullptr && out != nullptr) std::copy_n(cached, row_bytes_, out + place * row_bytes_);
  }
  std::ranges::sort(misses_, {}, &Miss::row);
}

std::string NgramReader::collect(std::byte* out) {
  std::string failure;
  // A read goes by its row, since it may be from an earlier call.
  queue_.collect([&](const DiskRead& read, const std::string& error) {
    free_rooms_.push_back(read.room);
    under_way_.erase(read.tag);
    const auto wanted = std::ranges::equal_range(misses_, read.tag, {}, &Miss::row);
    if (!error.empty() && !wanted.empty() && failure.empty()) failure = error;
    if (!error.empty()) return;
    cache_.add(read.tag, read.data());
    if (out == nullptr) return;
    for (const Miss& miss : wanted) std::copy_n(read.data(), row_bytes_, out + miss.place * row_bytes_);
  });
  return failure;
}

std::string NgramReader::read_misses(std::byte* out, const std::stop_token& stop) {
  std::string failure;
  auto next = misses_.begin();
  const auto has_more = [&] { return next != misses_.end() && failure.empty() && !stop.stop_requested(); };
  while (has_more() || queue_.pending() > 0) {
    if (has_more()) next = start_reads(next);
    stop.stop_possible() ? queue_.wait() : queue_.wait_eagerly();
    if (std::string error = collect(out); failure.empty()) failure = std::move(error);
    if (std::string stall = queue_.stall(); !stall.empty()) return stall;
  }
  return failure;
}

bool is_in_ram(const NgramTable& table) {
  constexpr int kSamples = 32;
  for (int i = 0; i < kSamples; ++i) {
    const auto [file, offset] = table.locate(table.hash.rows() * (2 * i + 1) / (2 * kSamples));
    if (file->bytes_held_in_ram() == 0 && !is_in_page_cache(*file, offset)) return false;
  }
  return true;
}

}  // namespace terrace::model
