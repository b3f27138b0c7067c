// Runs launch sequences on the caller's device and stream.
#pragma once

#include <cuda_runtime.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/block.h"
#include "runtime/cuda/context_guard.h"
#include "voxel_layer.h"

namespace mmvoxel {
namespace device {

constexpr int kBlockThreads = 256;

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads) run_kernel(int64_t count, const Kernel kernel) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) kernel(i);
}

// Without a minimum block count, ptxas may spill registers to fit one more block than shared memory
// allows.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResidentBlocks)
    run_block(const Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel(blockIdx.x, shared);
}

template <class Kernel>
struct Unflatten {
  Kernel kernel;
  int64_t first_row;
  uint32_t columns;

  MMV_HD void operator()(int64_t i) const {
    kernel(first_row + uint32_t(i) / columns, uint32_t(i) % columns);
  }
};

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

// A garbage collector may free memory at any time, even while a graph is being captured.
struct Release {
  int device;

  void operator()(void* memory) const {
    const ContextGuard callers_context;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaSetDevice(device);
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaFree(memory);
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaGetLastError();  // as when the runtime has already shut down
  }
};

class Executor {
 public:
  static constexpr int kLanes = 1;
  static constexpr bool kRunsBlocks = true;

  explicit Executor(const mmv_context& context)
      : stream_(static_cast<cudaStream_t>(context.stream)), device_(int(context.device)) {
    int current = 0;
    check(cudaGetDevice(&current));
    if (current != device_) check(cudaSetDevice(device_));
  }

  template <class Kernel>
  void for_each(int64_t count, const Kernel& kernel) {
    if (count == 0) return;  // a launch of no blocks is an "invalid configuration argument"
    // Small blocks spread a few threads over all the multiprocessors.
    const int threads = count < (1 << 15) ? kWarpThreads : kBlockThreads;
    run_kernel<<<unsigned(divide_up(count, threads)), threads, 0, stream_>>>(count, kernel);
    check(cudaGetLastError());
  }

  template <class Kernel>
  void for_each(int64_t rows, int64_t columns, const Kernel& kernel) {
    if (rows == 0 || columns == 0) return;
    if (columns > kNone) throw std::length_error("a row has more than the limit of 2^32 values");
    const int64_t at_once = kNone / columns;  // a 64-bit division would be emulated
    for (int64_t first = 0; first < rows; first += at_once) {
      for_each(lesser(at_once, rows - first) * columns,
               Unflatten<Kernel>{kernel, first, uint32_t(columns)});
    }
  }

  template <class Kernel>
  void for_each_block(int64_t blocks, const Kernel& kernel) {
    if (blocks == 0) return;
    run_block<<<unsigned(blocks), Kernel::kThreads, 0, stream_>>>(kernel);
    check(cudaGetLastError());
  }

  int multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount); }
  bool has_tf32() const { return attribute(cudaDevAttrComputeCapabilityMajor) >= 8; }

  template <class Kernel>
  int resident_blocks(const Kernel&) const {
    static thread_local std::map<int, int> by_device;
    int& blocks = by_device[device_];
    if (!blocks) {
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, run_block<Kernel>,
                                                          Kernel::kThreads, 0));
    }
    return blocks * multiprocessors();
  }

  void fill(void* pointer, int byte, int64_t bytes) {
    if (bytes) check(cudaMemsetAsync(pointer, byte, bytes, stream_));
  }

  template <class Term>
  void scan(int64_t count, const Term& term, uint64_t* sums, void* scratch);  // in scan.cuh
  // Returns the buffers with the sorted pairs first. Unless it `copies_back`, they may be the
  // spares.
  SortBuffers sort(const SortBuffers& buffers, int64_t count, int bits, void* scratch,
                   bool copies_back = true);

  // A bound, because asking CUB costs time on every call. It keeps a few words for each tile of
  // some thousand items, and reports an error rather than overrun what it is given.
  static int64_t scratch_bytes(int64_t count) { return 2 * count + (8 << 20); }

  void read(void* host, const void* pointer, int64_t bytes) {
    check(cudaMemcpyAsync(host, pointer, bytes, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  std::shared_ptr<void> keep(const std::vector<char>& bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes.size()));
    const std::shared_ptr<void> copy(memory, Release{device_});
    check(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream_));
    check(cudaStreamSynchronize(stream_));
    return copy;
  }

 private:
  int attribute(cudaDeviceAttr name) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, device_));
    return value;
  }

  ContextGuard callers_context_;
  cudaStream_t stream_;
  int device_;
};

}  // namespace device
}  // namespace mmvoxel
