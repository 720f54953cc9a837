#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace terrace::gpu {

struct ArrayLayout;
struct ArrayMap;

struct Grid {
  int x = 1, y = 1, z = 1;
};

struct Launch {
  Grid grid;
  int teams = 1;
  size_t shared_bytes = 0;
};

/// One kernel as a runtime's compiler built it.
struct CompiledKernel {
  std::string_view name;
  const void* entry = nullptr;
};

/// Which of an AMD chip's matrix instructions kernels use. Those for integers are exact, and change no result.
enum class MatrixUse { none, integers, all };

struct Chip {
  std::string name;
  size_t shared_bytes = 0;  ///< the most that one block may have
  bool amd = false;
  int wave_lanes = 32;
  MatrixUse matrices = MatrixUse::none;
  bool eager_kernels = false, wide_kernels = false;  ///< see kernels/cuda_arguments.h
  bool held_kernels = false;                         ///< see kernels/held_arguments.h
  bool overlaps = false;                             ///< whether a kernel starts while the one before still runs
  bool only_counts = false;                          ///< there is no memory behind its allocations
  int multiprocessors = 1;
  std::string libraries = {};  ///< the versions of the vendor's runtime and driver
  /// False if the driver refuses. Null unless the chip has the kernel of kernels/dense_arguments.h.
  bool (*map_array)(const ArrayLayout& layout, ArrayMap& map) = nullptr;
};

struct CardMemory {
  int64_t free_bytes = 0, total_bytes = 0;
  bool unified = false;  ///< whether it is the machine's RAM
};

enum class Access { read, write };

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// One device and one queue of work on it, behind a vendor's driver or the simulator.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual const Chip& chip() const = 0;
  virtual CardMemory memory() = 0;
  /// The same device, with a queue whose work may overlap this one's.
  virtual std::unique_ptr<Runtime> another_queue() = 0;

  /// Zeroed device memory.
  virtual Memory allocate(size_t bytes) = 0;
  /// Pinned host memory that kernels can address.
  virtual Memory allocate_host(size_t bytes) = 0;
  /// Pins whole pages, and returns the address at which kernels find them. Null if the system refuses.
  virtual Memory pin(std::span<const std::byte> pages, Access access) = 0;

  /// Queues a copy. Unpinned host memory may be reused at once if it is the source.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// Queues a kernel, which sets `*ended`, if given, to the time of its end in nanoseconds.
  virtual void launch(std::string_view kernel, const Launch& shape, std::span<const std::byte> arguments,
                      uint64_t* ended) = 0;
  /// Records the launches that `work` makes without running them, and returns a function that queues them.
  virtual std::function<void()> record(const std::function<void()>& work) = 0;
  /// Calls `action` between two launches, while the device runs the earlier ones. A recording does so at each replay.
  virtual void interject(std::function<void()> action) = 0;
  /// Waits for everything queued.
  virtual void finish() = 0;
};

std::vector<CompiledKernel> cuda_kernels();
/// Whether the current card's code has Hopper's matrix instructions.
bool cuda_has_wide_tiles();
bool cuda_map_array(const ArrayLayout& layout, ArrayMap& map);
/// Whether a driver and a card that this build has code for are present.
bool cuda_is_usable(int index);
/// The numbers of all cards with memory of their own that are usable.
std::vector<int> separate_cuda_cards();
std::unique_ptr<Runtime> open_cuda(int index, bool overlap, bool tuned);

std::vector<CompiledKernel> hip_kernels();
/// Those that replace their namesakes under `MatrixUse::all`.
std::vector<CompiledKernel> hip_matrix_kernels();
/// The number of the largest card that this build has code for, or -1.
int best_hip_device();
std::vector<int> separate_hip_cards();
std::unique_ptr<Runtime> open_hip(int index, MatrixUse matrices, bool graphs);

std::unique_ptr<Runtime> open_counting_runtime();

using SimKernel = void(const void* arguments, std::byte* shared);
std::unique_ptr<Runtime> open_sim(std::string_view chip, MatrixUse matrices, bool tuned = true);

}  // namespace terrace::gpu
