// The CUDA executor's scan. CUB takes seconds to parse, so only what scans includes this.
#pragma once
#ifdef __CUDACC__

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "runtime/cuda/executor.cuh"

namespace mmvoxel {
namespace device {

// An exclusive scan needs one more term to reach the grand total.
template <class Term>
struct TermOrZero {
  Term term;
  int count;

  MMV_HD uint64_t operator()(int i) const { return i < count ? term(i) : 0; }
};

template <class Term>
void Executor::scan(int64_t count, const Term& term, uint64_t* sums, void* scratch) {
  size_t bytes = scratch_bytes(count);
  const auto terms = thrust::make_transform_iterator(thrust::counting_iterator<int>(0),
                                                     TermOrZero<Term>{term, int(count)});
  check(cub::DeviceScan::ExclusiveSum(scratch, bytes, terms, sums, int(count + 1), stream_));
}

}  // namespace device
}  // namespace mmvoxel
#endif
