#include "format/hub/download.h"

#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <set>
#include <thread>

#include "base/error.h"

namespace terrace::hub {
namespace {

namespace fs = std::filesystem;
using Stage = DownloadProgress::Stage;

int64_t bytes_so_far(const fs::path& blob) {
  std::error_code absent;
  const uintmax_t size = fs::file_size(PartialBlob::path_for(blob), absent);
  return absent ? 0 : static_cast<int64_t>(size);
}

void require_room(const RepoCache& cache, std::span<const RemoteFile> files) {
  constexpr double kGiB = 1 << 30;
  double needed = 0;
  for (const RemoteFile& file : files) {
    needed += static_cast<double>(file.listed.size - bytes_so_far(cache.blob(file.listed)));
  }
  fs::create_directories(cache.root());
  if (const auto available = static_cast<double>(fs::space(cache.root()).available); needed > available) {
    fail("the download needs {:.1f} GiB, and {} has {:.1f} GiB free; HF_HOME sets another folder", needed / kGiB,
         cache.root().string(), available / kGiB);
  }
}

class Downloader {
 public:
  Downloader(const RepoCache& cache, Remote& remote, const DownloadObserver& observer, int64_t all_total)
      : cache_(cache), remote_(remote), observer_(observer), all_total_(all_total) {}

  void fetch(const RemoteFile& file) {
    const fs::path blob = cache_.blob(file.listed), lock_path = cache_.lock(file.listed);
    fs::create_directories(blob.parent_path());
    fs::create_directories(lock_path.parent_path());
    const std::unique_ptr<FILE, int (*)(FILE*)> lock(std::fopen(lock_path.c_str(), "ae"), std::fclose);
    if (!lock) fail("cannot create {}", lock_path.string());
    wait_for_lock(fileno(lock.get()), file);
    if (!is_complete(blob, file.listed)) {
      PartialBlob partial(blob, file.listed, [&](int64_t done) { report(file, done, Stage::checking); });
      remote_.download(file, partial, [&] { report(file, partial.size(), Stage::arriving); });
      if (!partial.finish()) fail("{} arrived with the wrong hash and was deleted; try again", file.path);
    }
    finished_ += file.listed.size;
    observer_({file.path, file.listed.size, file.listed.size, finished_, all_total_});
  }

 private:
  void report(const RemoteFile& file, int64_t done, Stage stage) const {
    if (done < file.listed.size) observer_({file.path, done, file.listed.size, finished_ + done, all_total_, stage});
  }

  /// Waits for another process that is fetching the same blob, as long as it is seen to get further.
  void wait_for_lock(int descriptor, const RemoteFile& file) const {
    using Clock = std::chrono::steady_clock;
    int64_t furthest = -1;
    Clock::time_point deadline;
    while (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (const int64_t done = bytes_so_far(cache_.blob(file.listed)); done > furthest) {
        furthest = done;
        deadline = Clock::now() + remote_.patience();
        report(file, done, Stage::arriving);
      }
      if (Clock::now() > deadline) fail("another process is downloading {}; try again when it has ended", file.path);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

  const RepoCache& cache_;
  Remote& remote_;
  const DownloadObserver& observer_;
  int64_t all_total_, finished_ = 0;
};

}  // namespace

void fill_snapshot(const RepoCache& cache, const fs::path& snapshot, std::span<const RemoteFile> files, Remote& remote,
                   const DownloadObserver& observer) {
  std::vector<RemoteFile> unplaced, lacking;
  std::set<std::string> blobs;
  for (const RemoteFile& file : files) {
    if (is_complete(snapshot / file.place, file.listed)) continue;
    unplaced.push_back(file);
    if (blobs.insert(file.listed.blob_name()).second && !cache.adopt(file.listed)) lacking.push_back(file);
  }
  if (!lacking.empty()) require_room(cache, lacking);
  int64_t all_total = 0;
  for (const RemoteFile& file : lacking) all_total += file.listed.size;

  Downloader downloader(cache, remote, observer, all_total);
  for (const RemoteFile& file : lacking) downloader.fetch(file);
  for (const RemoteFile& file : unplaced) cache.link(snapshot / file.place, file.listed);
}

}  // namespace terrace::hub
