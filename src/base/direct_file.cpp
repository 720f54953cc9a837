#include "base/direct_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace terrace {
namespace {

int open_for_random_reads(const File& file) {
  const int descriptor = file.open_again();
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
  return descriptor;
}

/// Some file systems take the flag and then refuse the reads, or want larger blocks.
bool make_direct(int descriptor) {
  alignas(DirectFile::kBlockBytes) std::array<std::byte, DirectFile::kBlockBytes> block;
  if (fcntl(descriptor, F_SETFL, O_DIRECT) != 0) return false;
  if (pread(descriptor, block.data(), block.size(), 0) >= 0 || errno != EINVAL) return true;
  fcntl(descriptor, F_SETFL, 0);
  return false;
}

}  // namespace

DirectFile::DirectFile(const File& file)
    : file_(file), descriptor_(open_for_random_reads(file)), direct_(make_direct(descriptor_)) {}

DirectFile::~DirectFile() { close(descriptor_); }

void DirectFile::forget(int64_t offset, int64_t bytes) const {
  if (!direct_) posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

void drop_from_page_cache(const File& file) { posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED); }

bool is_in_page_cache(const File& file, int64_t offset) {
  unsigned char resident = 0;
  const std::byte* page = &file.bytes()[offset - offset % sysconf(_SC_PAGESIZE)];
  if (mincore(const_cast<std::byte*>(page), 1, &resident) == 0 && (resident & 1) == 0) return false;
  // That call says yes to whoever may not write the file. This one is wrong only if the disk answers at once.
  std::byte byte{};
  const iovec into{&byte, 1};
  if (preadv2(file.descriptor(), &into, 1, offset, RWF_NOWAIT) == 1) return true;
  // Asking has sent for the page, which can be dropped only once it has come.
  if (errno == EAGAIN && preadv(file.descriptor(), &into, 1, offset) == 1) {
    posix_fadvise(file.descriptor(), offset - offset % DirectFile::kBlockBytes, DirectFile::kBlockBytes,
                  POSIX_FADV_DONTNEED);
  }
  return false;
}

}  // namespace terrace
