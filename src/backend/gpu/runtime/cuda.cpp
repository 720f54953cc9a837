#include <cuda_runtime_api.h>

#include <array>
#include <unordered_map>
#include <utility>

#include "backend/gpu/runtime/runtime.h"
#include "backend/gpu/runtime/waiting.h"
#include "base/error.h"

namespace terrace::gpu {
namespace {

/// Of a multiprocessor's fast memory. The rest is its first-level cache.
constexpr int kSharedPercent = 85;
/// A graph starts later the longer it is, so a recording's first launches make one that runs while the rest is queued.
constexpr int kLeadLaunches = 40;

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

bool is_integrated(int index) {
  int integrated = 0;
  check(cudaDeviceGetAttribute(&integrated, cudaDevAttrIntegrated, index), "describe the device");
  return integrated != 0;
}

class CudaRuntime final : public Runtime {
 public:
  CudaRuntime(int index, bool overlap, bool tuned = false) : index_(index) {
    check(cudaSetDevice(index), fmt::format("open device {}", index));
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describe the device");
    chip_ = {properties.name, properties.sharedMemPerBlockOptin};
    chip_.multiprocessors = properties.multiProcessorCount;
    int driver = 0;
    check(cudaDriverGetVersion(&driver), "describe the driver");
    chip_.libraries = fmt::format("CUDA runtime {}, driver {}", CUDART_VERSION, driver);
    for (const CompiledKernel& kernel : cuda_kernels()) {
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, kernel.entry),
            fmt::format("load kernels for sm_{}{}", properties.major, properties.minor));
      // Code for an older chip has no waits in it, even when the driver compiles it for this one.
      chip_.overlaps = overlap && attributes.ptxVersion >= 90;
      chip_.held_kernels = tuned && attributes.ptxVersion >= 80;
      check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(chip_.shared_bytes)),
            "reserve shared memory");
      // Kernels can share a multiprocessor only if they agree on how its memory is divided.
      check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributePreferredSharedMemoryCarveout, kSharedPercent),
            "reserve shared memory");
      kernels_[kernel.name] = kernel.entry;
    }
    chip_.eager_kernels = tuned;
    chip_.wide_kernels = tuned && cuda_has_wide_tiles();
    if (chip_.wide_kernels) chip_.map_array = cuda_map_array;
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  }

  ~CudaRuntime() override { cudaStreamDestroy(stream_); }

  const Chip& chip() const override { return chip_; }

  CardMemory memory() override {
    select();
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "measure its memory");
    // In RAM the driver takes cached files for used memory, so what is free is left for the system to say.
    const bool unified = is_integrated(index_);
    return {static_cast<int64_t>(unified ? total : free), static_cast<int64_t>(total), unified};
  }

  std::unique_ptr<Runtime> another_queue() override { return std::make_unique<CudaRuntime>(index_, false); }

  Memory allocate(size_t bytes) override {
    select();
    void* pointer = nullptr;
    if (cudaMalloc(&pointer, bytes) != cudaSuccess) {
      cudaGetLastError();
      const auto [free, total, unified] = memory();
      fail("out of GPU memory: {} MiB more are needed, and {} of {} MiB are free on the {}", (bytes >> 20) + 1,
           free >> 20, total >> 20, chip_.name);
    }
    Memory owned(static_cast<std::byte*>(pointer), cudaFree);
    check(cudaMemsetAsync(pointer, 0, bytes, stream_), "clear memory");
    return owned;
  }

  Memory allocate_host(size_t bytes) override {
    select();
    void* pointer = nullptr;
    check(cudaHostAlloc(&pointer, bytes, cudaHostAllocMapped), "pin host memory");
    return {static_cast<std::byte*>(pointer), cudaFreeHost};
  }

  Memory pin(std::span<const std::byte> pages, Access access) override {
    select();
    void *start = const_cast<std::byte*>(pages.data()), *mapped = nullptr;
    // Not every system has the flag that a read-only mapping needs, and other memory does without it.
    for (const unsigned flags : {cudaHostRegisterMapped | cudaHostRegisterReadOnly, cudaHostRegisterMapped}) {
      if (access == Access::write && flags != cudaHostRegisterMapped) continue;
      if (cudaHostRegister(start, pages.size(), flags) == cudaSuccess) {
        check(cudaHostGetDevicePointer(&mapped, start, 0), "map host memory");
        return {static_cast<std::byte*>(mapped), [start](std::byte*) { cudaHostUnregister(start); }};
      }
      cudaGetLastError();
    }
    return nullptr;
  }

  void copy(void* to, const void* from, size_t bytes) override {
    select();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copy memory");
  }

  void launch(std::string_view kernel, const Launch& shape, std::span<const std::byte> arguments,
              uint64_t* ended) override {
    if (!recording_) select();
    if (recording_ && recorded_++ == kLeadLaunches) {
      keep_graph();
      begin_recording();
    }
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(shape.grid.x, shape.grid.y, shape.grid.z);
    config.blockDim = dim3(32 * shape.teams);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = stream_;
    config.attrs = &attribute;
    config.numAttrs = chip_.overlaps && recording_ ? 1 : 0;
    std::array<void*, 2> parameters = {const_cast<std::byte*>(arguments.data()), &ended};
    const cudaError_t status = cudaLaunchKernelExC(&config, kernels_.at(kernel), parameters.data());
    if (status != cudaSuccess) check(status, fmt::format("launch {}", kernel));
  }

  std::function<void()> record(const std::function<void()>& work) override {
    select();
    recorded_ = 0;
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
    recorded_ = 0;
    begin_recording();
  }

  void finish() override {
    cudaError_t status = cudaSuccess;
    wait_while(chip_, [&] { return (status = cudaStreamQuery(stream_)) == cudaErrorNotReady; });
    check(status, "run a step");
  }

 private:
  /// The current device belongs to the calling thread. One thread may serve several.
  void select() const { check(cudaSetDevice(index_), "select the device"); }

  void begin_recording() {
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "record a graph");
    recording_ = true;
  }

  void keep_graph() {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, end_recording().get(), 0), "build a graph");
    parts_.emplace_back([this, graph = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(graph.get(), stream_), "launch a graph");
    });
    // Left to its first launch, this could wait for an earlier graph that waits for the host.
    check(cudaGraphUpload(executable, stream_), "build a graph");
  }

  std::shared_ptr<CUgraph_st> end_recording() {
    recording_ = false;
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream_, &graph), "record a graph");
    return {graph, cudaGraphDestroy};
  }

  int index_;
  Chip chip_;
  bool recording_ = false;
  int recorded_ = 0;
  std::vector<std::function<void()>> parts_;  ///< of the recording in hand
  cudaStream_t stream_ = nullptr;
  std::unordered_map<std::string_view, const void*> kernels_;
};

}  // namespace

bool cuda_is_usable(int index) {
  cudaFuncAttributes attributes{};
  const bool usable = cudaSetDevice(index) == cudaSuccess &&
                      cudaFuncGetAttributes(&attributes, cuda_kernels().front().entry) == cudaSuccess;
  cudaGetLastError();
  return usable;
}

std::vector<int> separate_cuda_cards() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;
  cudaGetLastError();
  std::vector<int> cards;
  for (int index = 0; index < count; ++index) {
    if (cuda_is_usable(index) && !is_integrated(index)) cards.push_back(index);
  }
  return cards;
}

std::unique_ptr<Runtime> open_cuda(int index, bool overlap, bool tuned) {
  return std::make_unique<CudaRuntime>(index, overlap, tuned);
}

}  // namespace terrace::gpu
