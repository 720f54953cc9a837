#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "format/hub/listing.h"

namespace terrace::hub {

/// A blob that is still arriving. It takes its real name only once its hash is right, and what has arrived outlives
/// the process, so that a later one can go on from there.
class PartialBlob {
 public:
  /// Hashes what has arrived before, which takes a while: `on_hashed` gets the bytes so far.
  PartialBlob(std::filesystem::path blob, RepoFile expected, const std::function<void(int64_t)>& on_hashed);

  static std::filesystem::path path_for(const std::filesystem::path& blob) { return blob.string() + ".incomplete"; }

  int64_t size() const { return size_; }
  void append(std::string_view piece);
  void clear();

  /// Gives the blob its name, or deletes it and returns false if its hash is wrong.
  bool finish();

 private:
  void start_hash();
  void check_io(bool succeeded) const;

  std::filesystem::path blob_;
  RepoFile expected_;
  std::unique_ptr<FILE, int (*)(FILE*)> stream_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_;
  int64_t size_ = 0;
};

}  // namespace terrace::hub
