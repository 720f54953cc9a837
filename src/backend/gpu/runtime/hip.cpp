#include <hip/hip_runtime_api.h>

#include <array>
#include <fstream>
#include <map>
#include <unordered_map>
#include <utility>

#include "backend/gpu/runtime/amd_chips.h"
#include "backend/gpu/runtime/waiting.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

/// For calls that release something, or whose failure has been seen already.
void ignore(hipError_t /*status*/) {}

void check(hipError_t status, std::string_view action) {
  if (status == hipSuccess) return;
  ignore(hipGetLastError());
  fail("HIP could not {}: {}", action, hipGetErrorString(status));
}

/// Some HIP runtimes abort when asked for a kernel that has no code for the chip, so the name is checked first.
bool has_code_for(std::string_view target) {
  const std::string_view built = "," TERRACE_HIP_TARGETS ",";
  return built.find(fmt::format(",{},", target)) != std::string_view::npos;
}

/// A processor's own GPU works in the system's RAM, unless the driver gives it the part that the firmware set aside.
bool works_in_ram(const hipDeviceProp_t& properties) {
  size_t set_aside = 0;
  std::ifstream(fmt::format("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0/mem_info_vram_total", properties.pciDomainID,
                            properties.pciBusID, properties.pciDeviceID)) >>
      set_aside;
  return properties.integrated != 0 && properties.totalGlobalMem > set_aside;
}

std::map<int, hipDeviceProp_t> usable_hip_devices() {
  int count = 0;
  if (hipGetDeviceCount(&count) != hipSuccess) count = 0;
  std::map<int, hipDeviceProp_t> usable;
  for (int index = 0; index < count; ++index) {
    hipDeviceProp_t properties{};
    if (hipGetDeviceProperties(&properties, index) == hipSuccess &&
        has_code_for(describe_amd_chip(properties.gcnArchName, MatrixUse::none).name)) {
      usable[index] = properties;
    }
  }
  ignore(hipGetLastError());
  return usable;
}

class HipRuntime final : public Runtime {
 public:
  HipRuntime(int index, MatrixUse matrices, bool graphs) : index_(index), graphs_(graphs) {
    check(hipSetDevice(index), fmt::format("open device {}", index));
    hipDeviceProp_t properties{};
    check(hipGetDeviceProperties(&properties, index), "describe the device");
    chip_ = describe_amd_chip(properties.gcnArchName, matrices);
    if (!has_code_for(chip_.name)) {
      fail("this build has code for {}, not {}; add it to CMAKE_HIP_ARCHITECTURES", TERRACE_HIP_TARGETS, chip_.name);
    }
    chip_.name = fmt::format("{}, {}", static_cast<const char*>(properties.name), chip_.name);
    unified_ = works_in_ram(properties);
    int runtime = 0, driver = 0;
    check(hipRuntimeGetVersion(&runtime), "describe the runtime");
    check(hipDriverGetVersion(&driver), "describe the driver");
    chip_.libraries = fmt::format("HIP runtime {}, driver {}", runtime, driver);
    for (const CompiledKernel& kernel : hip_kernels()) kernels_[kernel.name] = kernel.entry;
    if (chip_.matrices == MatrixUse::all) {
      for (const CompiledKernel& kernel : hip_matrix_kernels()) kernels_[kernel.name] = kernel.entry;
    }
    check(hipStreamCreateWithFlags(&stream_, hipStreamNonBlocking), "create a stream");
  }

  ~HipRuntime() override { ignore(hipStreamDestroy(stream_)); }

  const Chip& chip() const override { return chip_; }

  CardMemory memory() override {
    select();
    size_t free = 0, total = 0;
    check(hipMemGetInfo(&free, &total), "measure its memory");
    return {static_cast<int64_t>(free), static_cast<int64_t>(total), unified_};
  }

  std::unique_ptr<Runtime> another_queue() override {
    return std::make_unique<HipRuntime>(index_, chip_.matrices, false);
  }

  Memory allocate(size_t bytes) override {
    select();
    void* pointer = nullptr;
    if (hipMalloc(&pointer, bytes) != hipSuccess) {
      ignore(hipGetLastError());
      const auto [free, total, unified] = memory();
      fail("out of GPU memory: {} MiB more are needed, and {} of {} MiB are free on the {}", (bytes >> 20) + 1,
           free >> 20, total >> 20, chip_.name);
    }
    Memory owned(static_cast<std::byte*>(pointer), [](std::byte* start) { ignore(hipFree(start)); });
    check(hipMemsetAsync(pointer, 0, bytes, stream_), "clear memory");
    return owned;
  }

  Memory allocate_host(size_t bytes) override {
    select();
    void* pointer = nullptr;
    // Without the second flag, whether the host sees a kernel's writes depends on the environment.
    check(hipHostMalloc(&pointer, bytes, hipHostMallocMapped | hipHostMallocCoherent), "pin host memory");
    return {static_cast<std::byte*>(pointer), [](std::byte* start) { ignore(hipHostFree(start)); }};
  }

  Memory pin(std::span<const std::byte> pages, Access /*access*/) override {
    select();
    void *start = const_cast<std::byte*>(pages.data()), *mapped = nullptr;
    if (hipHostRegister(start, pages.size(), hipHostRegisterMapped) != hipSuccess) {
      ignore(hipGetLastError());
      return nullptr;
    }
    check(hipHostGetDevicePointer(&mapped, start, 0), "map host memory");
    return {static_cast<std::byte*>(mapped), [start](std::byte*) { ignore(hipHostUnregister(start)); }};
  }

  void copy(void* to, const void* from, size_t bytes) override {
    select();
    check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream_), "copy memory");
  }

  void launch(std::string_view kernel, const Launch& shape, std::span<const std::byte> arguments,
              uint64_t* ended) override {
    select();
    std::array<void*, 2> parameters = {const_cast<std::byte*>(arguments.data()), &ended};
    const hipError_t status = hipLaunchKernel(kernels_.at(kernel), dim3(shape.grid.x, shape.grid.y, shape.grid.z),
                                              dim3(32 * shape.teams), parameters.data(), shape.shared_bytes, stream_);
    if (status != hipSuccess) check(status, fmt::format("launch {}", kernel));
  }

  std::function<void()> record(const std::function<void()>& work) override {
    if (!graphs_) return work;
    select();
    parts_.clear();
    begin_recording();
    try {
      work();
    } catch (...) {
      if (recording_) end_recording();
      throw;
    }
    keep_graph();
    return [this, parts = std::exchange(parts_, {})] {
      select();
      for (const auto& part : parts) part();
    };
  }

  void interject(std::function<void()> action) override {
    if (!recording_) return action();
    keep_graph();
    parts_.push_back(std::move(action));
    begin_recording();
  }

  void finish() override {
    hipError_t status = hipSuccess;
    wait_while(chip_, [&] { return (status = hipStreamQuery(stream_)) == hipErrorNotReady; });
    check(status, "run a step");
    // A query, unlike this, is not promised to publish what kernels wrote to host memory.
    check(hipStreamSynchronize(stream_), "run a step");
  }

 private:
  /// The current device belongs to the calling thread. One thread may serve several.
  void select() const { check(hipSetDevice(index_), "select the device"); }

  void begin_recording() {
    check(hipStreamBeginCapture(stream_, hipStreamCaptureModeThreadLocal), "record a graph");
    recording_ = true;
  }

  void keep_graph() {
    hipGraphExec_t executable = nullptr;
    check(hipGraphInstantiate(&executable, end_recording().get(), nullptr, nullptr, 0), "build a graph");
    const std::shared_ptr<std::remove_pointer_t<hipGraphExec_t>> graph(
        executable, [](hipGraphExec_t unused) { ignore(hipGraphExecDestroy(unused)); });
    parts_.emplace_back([this, graph] { check(hipGraphLaunch(graph.get(), stream_), "launch a graph"); });
  }

  std::shared_ptr<std::remove_pointer_t<hipGraph_t>> end_recording() {
    recording_ = false;
    hipGraph_t graph = nullptr;
    check(hipStreamEndCapture(stream_, &graph), "record a graph");
    return {graph, [](hipGraph_t unused) { ignore(hipGraphDestroy(unused)); }};
  }

  int index_;
  bool graphs_, recording_ = false;
  std::vector<std::function<void()>> parts_;  ///< of the recording in hand
  bool unified_ = false;
  Chip chip_;
  hipStream_t stream_ = nullptr;
  std::unordered_map<std::string_view, const void*> kernels_;
};

}  // namespace

int best_hip_device() {
  int best = -1, most_units = 0;
  // A processor's own small GPU is often listed beside the card.
  for (const auto& [index, properties] : usable_hip_devices()) {
    if (properties.multiProcessorCount <= most_units) continue;
    best = index;
    most_units = properties.multiProcessorCount;
  }
  return best;
}

std::vector<int> separate_hip_cards() {
  std::vector<int> cards;
  for (const auto& [index, properties] : usable_hip_devices()) {
    if (properties.integrated == 0) cards.push_back(index);
  }
  return cards;
}

std::unique_ptr<Runtime> open_hip(int index, MatrixUse matrices, bool graphs) {
  return std::make_unique<HipRuntime>(index, matrices, graphs);
}

}  // namespace terrace::gpu
