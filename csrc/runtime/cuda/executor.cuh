// Runs launch sequences on the caller's device and stream.
#pragma once

#include <cuda_runtime.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <stdexcept>
#include <string>

#include "runtime/block.h"
#include "runtime/cuda/context_guard.h"
#include "voxel_layer.h"

namespace mmvoxel {
namespace device {

constexpr int kBlockThreads = 256;

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads) run_kernel(int64_t count, const Kernel kernel) {
  const int64_t i = int64_t(blockIdx.x) * kBlockThreads + threadIdx.x;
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

template <class Kernel, class Index>
struct Unflatten {
  Kernel kernel;
  Index columns;

  MMV_HD void operator()(int64_t i) const { kernel(Index(i) / columns, Index(i) % columns); }
};

// An exclusive scan needs one more term to reach the grand total.
template <class Term>
struct TermOrZero {
  Term term;
  int count;

  MMV_HD uint64_t operator()(int i) const { return i < count ? term(i) : 0; }
};

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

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
    const unsigned blocks = unsigned(divide_up(count, kBlockThreads));
    run_kernel<<<blocks, kBlockThreads, 0, stream_>>>(count, kernel);
    check(cudaGetLastError());
  }

  template <class Kernel>
  void for_each(int64_t rows, int64_t columns, const Kernel& kernel) {
    if (rows * columns <= kNone) {  // a 64-bit division is emulated
      for_each(rows * columns, Unflatten<Kernel, uint32_t>{kernel, uint32_t(columns)});
    } else {
      for_each(rows * columns, Unflatten<Kernel, int64_t>{kernel, columns});
    }
  }

  template <class Kernel>
  void for_each_block(int64_t blocks, const Kernel& kernel) {
    if (blocks == 0) return;
    run_block<<<unsigned(blocks), Kernel::kThreads, 0, stream_>>>(kernel);
    check(cudaGetLastError());
  }

  int multiprocessors() const {
    int count = 0;
    check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device_));
    return count;
  }

  void fill(void* pointer, int byte, int64_t bytes) {
    if (bytes) check(cudaMemsetAsync(pointer, byte, bytes, stream_));
  }

  template <class Term>
  void scan(int64_t count, const Term& term, uint64_t* sums, void* scratch) {
    size_t bytes = scratch_bytes(count);
    const auto terms = thrust::make_transform_iterator(thrust::counting_iterator<int>(0),
                                                       TermOrZero<Term>{term, int(count)});
    check(cub::DeviceScan::ExclusiveSum(scratch, bytes, terms, sums, int(count + 1), stream_));
  }

  // A template, so that only the files that sort compile CUB's kernels.
  template <class Buffers>
  void sort(const Buffers& buffers, int64_t count, int bits, void* scratch) {
    if (count == 0) return;
    size_t bytes = scratch_bytes(count);
    using Key = std::remove_pointer_t<decltype(buffers.keys)>;
    cub::DoubleBuffer<Key> keys(buffers.keys, buffers.spare_keys);
    cub::DoubleBuffer<uint32_t> values(buffers.values, buffers.spare_values);
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, int(count), 0, bits,
                                          stream_));
    copy_back(buffers.keys, keys.Current(), count);
    copy_back(buffers.values, values.Current(), count);
  }

  // A bound, because asking CUB costs time on every call. It keeps a few words for each tile of
  // some thousand items, and reports an error rather than overrun what it is given.
  static int64_t scratch_bytes(int64_t count) { return 2 * count + (8 << 20); }

  void read(void* host, const void* pointer, int64_t bytes) {
    check(cudaMemcpyAsync(host, pointer, bytes, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
  }

 private:
  void copy_back(uint32_t* to, const uint32_t* from, int64_t count) {
    if (to == from) return;
    check(cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyDeviceToDevice, stream_));
  }

  ContextGuard callers_context_;
  cudaStream_t stream_;
  int device_;
};

}  // namespace device
}  // namespace mmvoxel
