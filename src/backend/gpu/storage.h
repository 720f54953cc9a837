#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backend/gpu/uploader.h"
#include "ops/audit.h"

namespace terrace::gpu {

/// Everything that stays in a device's memory for as long as the device is open.
class Storage {
 public:
  /// The prompt path rounds BF16 weights to f16 in every step. With `only_prompts` they are kept so, with the same
  /// results.
  explicit Storage(Runtime& runtime, bool only_prompts = false) : runtime_(runtime), only_prompts_(only_prompts) {}

  /// Zeroed.
  template <class T>
  T* allocate(int64_t count) {
    return reinterpret_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

  /// Pinned RAM that kernels can address, with any contents.
  template <class T>
  T* allocate_host(int64_t count) {
    return reinterpret_cast<T*>(allocate_host_bytes(count * sizeof(T)));
  }

  /// Whether `allocate_host` returned this.
  bool is_on_host(const std::byte* start) const;

  /// Null if there are no values.
  template <class T>
  const T* upload(const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    T* copy = allocate<T>(std::ssize(values));
    runtime_.copy(copy, values.data(), values.size() * sizeof(T));
    return copy;
  }

  /// The layout that `view` has on the device, without any tiles.
  Matrix describe(const MatrixView& view);
  Matrix upload(const MatrixView& view) { return upload_stack({view}).parts[0]; }
  void upload(const MatrixView& view, std::byte* tiles);
  /// The parts follow each other in memory.
  MatrixStack upload_stack(const std::vector<MatrixView>& views);
  /// Convolution weights, reordered by tap and then channel.
  const float* upload_taps(const std::vector<float>& by_channel, int taps);

  const uint32_t* codebook(TensorType type);

  /// Waits for the uploads, and frees their buffers.
  void finish_uploads();

  int64_t bytes() const { return bytes_; }
  int64_t host_bytes() const { return host_bytes_; }
  /// The largest allocation.
  std::span<const std::byte> largest() const { return largest_; }

  void set_audit(ops::Audit& audit) { audit_ = &audit; }
  ops::Audit* audit() const { return audit_; }

 private:
  std::byte* allocate_bytes(size_t bytes);
  std::byte* allocate_guarded(size_t bytes);
  std::byte* allocate_host_bytes(size_t bytes);
  void add_guard(std::byte* at);

  Runtime& runtime_;
  bool only_prompts_;
  std::vector<Memory> allocations_, host_allocations_;
  std::span<std::byte> spare_, largest_;
  int64_t bytes_ = 0, host_bytes_ = 0;
  std::map<TensorType, const uint32_t*> codebooks_;
  std::optional<Uploader> uploader_;
  ops::Audit* audit_ = nullptr;
};

MatrixStack stack_of(const std::vector<Matrix>& parts);

}  // namespace terrace::gpu
