#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "backend/gpu/lanes/fibers.h"
#include "backend/gpu/runtime/amd_chips.h"
#include "base/error.h"
#include "base/thread_pool.h"

namespace terrace::gpu {

#define TERRACE_SIM_BUILD(name)              \
  namespace kernels_##name {                 \
    std::vector<CompiledKernel> simulated(); \
  }
#include "sim_builds.inc"
#undef TERRACE_SIM_BUILD

namespace {

constexpr std::string_view kMatrixSuffix = "_matrix", kUnifiedSuffix = "+unified";

const std::map<std::string_view, std::vector<CompiledKernel> (*)()> kBuilds = {
#define TERRACE_SIM_BUILD(name) {#name, kernels_##name::simulated},
#include "sim_builds.inc"  // NOLINT(readability-duplicate-include)
};

/// The least of any chip that has the held kernels. AMD chips have less.
constexpr size_t kSharedBytes = size_t{99} << 10;
constexpr int64_t kCardBytes = int64_t{1} << 40;
constexpr size_t kGuardBytes = 1024;
/// A NaN in every float format.
constexpr std::byte kPoison{0xff};

class SimRuntime final : public Runtime {
 public:
  SimRuntime(std::string_view chip, MatrixUse matrices, bool tuned, bool unified)
      : chip_(chip.starts_with("gfx") ? describe_amd_chip(chip, matrices)
                                      : Chip{.shared_bytes = kSharedBytes, .held_kernels = tuned, .overlaps = true}),
        unified_(unified) {
    chip_.name = fmt::format("simulated {}", chip);
    add_kernels(chip);
    if (chip_.matrices == MatrixUse::all) add_kernels(fmt::format("{}{}", chip, kMatrixSuffix));
  }

  const Chip& chip() const override { return chip_; }
  CardMemory memory() override { return {kCardBytes, kCardBytes, unified_}; }
  std::unique_ptr<Runtime> another_queue() override { return std::make_unique<SimRuntime>(*this); }

  Memory allocate(size_t bytes) override {
    // calloc leaves untouched pages unmapped, and its 16-byte alignment is all that kernels need.
    Memory memory(static_cast<std::byte*>(std::calloc(std::max(bytes, size_t{1}), 1)), std::free);
    if (!memory) fail("out of memory: {} MiB more are needed", (bytes >> 20) + 1);
    return memory;
  }

  Memory allocate_host(size_t bytes) override { return allocate(bytes); }

  Memory pin(std::span<const std::byte> pages, Access /*access*/) override {
    return {const_cast<std::byte*>(pages.data()), [](std::byte*) {}};
  }

  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  void launch(std::string_view kernel, const Launch& shape, std::span<const std::byte> arguments,
              uint64_t* ended) override {
    if (recording_) {
      recording_->emplace_back(
          [=, this, kept = std::vector(arguments.begin(), arguments.end())] { launch(kernel, shape, kept, ended); });
      return;
    }
    try {
      run_grid(kernels_.at(kernel), shape, arguments.data());
    } catch (const Error& error) {
      fail("kernel {}: {}", kernel, error.what());
    }
    if (ended != nullptr)
      *ended = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  std::function<void()> record(const std::function<void()>& work) override {
    recording_.emplace();
    try {
      work();
    } catch (...) {
      recording_.reset();
      throw;
    }
    return [launches = *std::exchange(recording_, std::nullopt)] {
      for (const auto& recorded : launches) recorded();
    };
  }

  void interject(std::function<void()> action) override {
    recording_ ? recording_->push_back(std::move(action)) : action();
  }

  void finish() override {}

 private:
  void add_kernels(std::string_view build) {
    for (const CompiledKernel& kernel : kBuilds.at(build)()) {
      kernels_[kernel.name] = reinterpret_cast<SimKernel*>(const_cast<void*>(kernel.entry));
    }
  }

  void run_grid(SimKernel* kernel, const Launch& shape, const void* arguments) {
    const Grid& grid = shape.grid;
    if (shape.shared_bytes > chip_.shared_bytes) fail("{} bytes of shared memory do not fit", shape.shared_bytes);
    if (std::min({grid.x, grid.y, grid.z}) < 1 || std::max(grid.y, grid.z) > 65535) fail("the grid is out of range");
    // All devices share the threads, which keep their fibers.
    static ThreadPool pool(ThreadPool::default_threads());
    static std::mutex pool_in_use;
    const std::lock_guard lock(pool_in_use);
    pool.for_each(int64_t{grid.x} * grid.y * grid.z, [&](int64_t number, int /*thread*/) {
      static thread_local std::vector<std::byte> memory(kSharedBytes + kGuardBytes);
      std::byte* const shared = memory.data();
      const int index = static_cast<int>(number);
      std::fill_n(shared, shape.shared_bytes + kGuardBytes, kPoison);
      fibers::run_block({0, 32 * shape.teams, index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y, grid.x,
                         chip_.wave_lanes},
                        [&] { kernel(arguments, shared); });
      if (std::count(shared + shape.shared_bytes, shared + shape.shared_bytes + kGuardBytes, kPoison) != kGuardBytes) {
        fail("a write past the end of shared memory");
      }
    });
  }

  Chip chip_;
  bool unified_;
  std::optional<std::vector<std::function<void()>>> recording_;
  std::unordered_map<std::string_view, SimKernel*> kernels_;
};

}  // namespace

std::unique_ptr<Runtime> open_sim(std::string_view chip, MatrixUse matrices, bool tuned) {
  const bool unified = chip.ends_with(kUnifiedSuffix);
  if (unified) chip.remove_suffix(kUnifiedSuffix.size());
  std::vector<std::string_view> chips;
  for (const auto& [build, kernels] : kBuilds) {
    if (!build.ends_with(kMatrixSuffix)) chips.push_back(build);
  }
  if (std::ranges::count(chips, chip) == 0) {
    fail("this build simulates {}, not '{}'; TERRACE_SIM_CHIPS lists the chips to build", fmt::join(chips, ", "), chip);
  }
  return std::make_unique<SimRuntime>(chip, matrices, tuned, unified);
}

}  // namespace terrace::gpu
