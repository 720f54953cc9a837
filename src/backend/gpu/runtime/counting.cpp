#include <algorithm>
#include <cstdlib>

#include "backend/gpu/runtime/runtime.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

class CountingRuntime final : public Runtime {
 public:
  const Chip& chip() const override { return chip_; }
  CardMemory memory() override { return {}; }

  /// Nothing reads or writes device memory, so all of it can start at one address.
  Memory allocate(size_t /*bytes*/) override {
    return {&nowhere_, [](std::byte*) {}};
  }

  Memory allocate_host(size_t bytes) override {
    Memory memory(static_cast<std::byte*>(std::calloc(std::max(bytes, size_t{1}), 1)), std::free);
    if (!memory) fail("out of memory: {} MiB more are needed", (bytes >> 20) + 1);
    return memory;
  }

  Memory pin(std::span<const std::byte> /*pages*/, Access /*access*/) override { return nullptr; }
  std::unique_ptr<Runtime> another_queue() override { return open_counting_runtime(); }
  void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}

  void launch(std::string_view /*kernel*/, const Launch& /*shape*/, std::span<const std::byte> /*arguments*/,
              uint64_t* /*ended*/) override {
    fail("a device that only counts memory cannot run a step");
  }

  std::function<void()> record(const std::function<void()>& work) override { return work; }
  void interject(std::function<void()> action) override { action(); }
  void finish() override {}

 private:
  Chip chip_{.name = "no card", .shared_bytes = size_t{64} << 10, .only_counts = true};
  std::byte nowhere_{};
};

}  // namespace

std::unique_ptr<Runtime> open_counting_runtime() { return std::make_unique<CountingRuntime>(); }

}  // namespace terrace::gpu
