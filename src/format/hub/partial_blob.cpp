#include "format/hub/partial_blob.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "base/error.h"

namespace terrace::hub {

PartialBlob::PartialBlob(std::filesystem::path blob, RepoFile expected, const std::function<void(int64_t)>& on_hashed)
    : blob_(std::move(blob)),
      expected_(std::move(expected)),
      stream_(std::fopen(path_for(blob_).c_str(), "a+be"), std::fclose),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_io(stream_ != nullptr);
  start_hash();
  std::vector<char> piece(1 << 20);
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), stream_.get())) {
    EVP_DigestUpdate(hash_.get(), piece.data(), count);
    size_ += static_cast<int64_t>(count);
    on_hashed(size_);
  }
  if (size_ > expected_.size) clear();
}

void PartialBlob::append(std::string_view piece) {
  check_io(std::fwrite(piece.data(), 1, piece.size(), stream_.get()) == piece.size());
  EVP_DigestUpdate(hash_.get(), piece.data(), piece.size());
  size_ += std::ssize(piece);
}

void PartialBlob::clear() {
  check_io(std::fflush(stream_.get()) == 0 && ftruncate(fileno(stream_.get()), 0) == 0);
  start_hash();
  size_ = 0;
}

bool PartialBlob::finish() {
  std::vector<unsigned char> digest(EVP_MD_CTX_get_size(hash_.get()));
  EVP_DigestFinal_ex(hash_.get(), digest.data(), nullptr);
  if (fmt::format("{:02x}", fmt::join(digest, "")) != expected_.blob_name()) {
    std::filesystem::remove(path_for(blob_));
    return false;
  }
  check_io(std::fflush(stream_.get()) == 0 && fdatasync(fileno(stream_.get())) == 0);
  std::filesystem::rename(path_for(blob_), blob_);
  return true;
}

void PartialBlob::start_hash() {
  // Small files are listed under git's hash, which covers a short header too.
  const bool is_git_blob = expected_.sha256.empty();
  if (EVP_DigestInit_ex(hash_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("libcrypto cannot compute {}", is_git_blob ? "SHA-1" : "SHA-256");
  }
  const std::string header = is_git_blob ? fmt::format("blob {}{}", expected_.size, '\0') : "";
  EVP_DigestUpdate(hash_.get(), header.data(), header.size());
}

void PartialBlob::check_io(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = std::generic_category().message(errno);
  fail("cannot write {}: {}", path_for(blob_).string(), cause);
}

}  // namespace terrace::hub
