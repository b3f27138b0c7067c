// What the families share. CUB's sort is slow to compile, so it is compiled here alone.
#include <cub/device/device_radix_sort.cuh>

#include "runtime/launch.h"

namespace mmvoxel {
namespace device {

SortBuffers Executor::sort(const SortBuffers& buffers, int64_t count, int bits, void* scratch,
                           bool copies_back) {
  if (count == 0) return buffers;
  size_t bytes = scratch_bytes(count);
  cub::DoubleBuffer<uint32_t> keys(buffers.keys, buffers.spare_keys);
  cub::DoubleBuffer<uint32_t> values(buffers.values, buffers.spare_values);
  check(
      cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, int(count), 0, bits, stream_));
  if (!copies_back) return {keys.Current(), values.Current(), keys.Alternate(), values.Alternate()};
  const auto copy_back = [&](uint32_t* to, const uint32_t* from) {
    if (to == from) return;
    check(cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyDeviceToDevice, stream_));
  };
  copy_back(buffers.keys, keys.Current());
  copy_back(buffers.values, values.Current());
  return buffers;
}

int version() { return CUDART_VERSION; }
const char* architectures() { return MMV_CUDA_ARCHITECTURES; }

}  // namespace device
}  // namespace mmvoxel
