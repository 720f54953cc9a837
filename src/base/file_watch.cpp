#include "base/file_watch.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace terrace {
namespace {

/// Fails if the file has shrunk.
int64_t time_of_change(const File& file) {
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0) {
    fail("cannot read {}: {}", file.path().string(), std::generic_category().message(errno));
  }
  if (status.st_size < file.size()) fail("{} became shorter while it was open", file.path().string());
  return status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
}

/// Evenly spread, from its first bytes to its last.
std::vector<std::byte> samples_of(const File& file) {
  constexpr int64_t kSamples = 16, kSampleBytes = 1024;
  const int64_t bytes = std::min(kSampleBytes, file.size());
  std::vector<std::byte> samples(kSamples * bytes);
  for (int64_t i = 0; i < kSamples; ++i) {
    file.read((file.size() - bytes) * i / (kSamples - 1), std::span(samples).subspan(i * bytes, bytes));
  }
  return samples;
}

}  // namespace

FileWatch::Watched::Watched(const File& watched)
    : file(watched), mapping(watched), modified(time_of_change(watched)), samples(samples_of(watched)) {}

void FileWatch::Watched::look() {
  const int64_t time = time_of_change(file);
  changed = changed || (time != modified && samples_of(file) != samples);
  if (changed) fail("{} was changed while it was open, so the model must be loaded again", file.path().string());
  modified = time;
}

FileWatch::FileWatch(std::span<const File* const> files) {
  for (const File* file : files) files_.emplace_back(*file);
}

std::vector<uint64_t> FileWatch::begin() {
  const std::lock_guard lock(mutex_);
  std::vector<uint64_t> marks;
  for (Watched& watched : files_) {
    if (troubled_) watched.look();
    marks.push_back(watched.mapping.mend());
  }
  return marks;
}

/// The last page of a file that has shrunk reads as zeros without a fault, so its size is looked at in any case.
void FileWatch::end(std::span<const uint64_t> marks) {
  const std::lock_guard lock(mutex_);
  troubled_ = true;
  for (size_t i = 0; Watched & watched : files_) {
    const bool faulted = watched.mapping.mend() != marks[i++];
    watched.look();
    if (faulted) fail("cannot read {}: the system could not bring a page of it", watched.file.path().string());
  }
  troubled_ = false;
}

void FileWatch::guard(const std::function<void()>& work) {
  const std::vector<uint64_t> marks = begin();
  try {
    work();
  } catch (const Error&) {
    // Zeros in place of a file may be the cause.
    end(marks);
    throw;
  }
  end(marks);
}

}  // namespace terrace
