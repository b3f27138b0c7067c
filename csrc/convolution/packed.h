// Convolution with weights that were packed once. Each backend has a layout of its own.
#pragma once

#include <vector>

#include "runtime/portable.h"
#include "voxel_layer.h"

namespace mmvoxel {

struct PackedLayer {
  const void* weights;       // with the bias and the norm, 64-byte aligned
  const int32_t* row_count;  // optional, for CUDA; `rows` is then its capacity
  int64_t expected_rows;     // for choosing the tiles
};

// pack_layer works in host memory. convolve_packed reads no weight, bias or norm of its `args`.
#define MMV_DECLARE_PACKED(backend)                                            \
  namespace backend {                                                          \
  std::vector<char> pack_layer(const mmv_convolution_args& args);              \
  void convolve_packed(mmv_context& context, const mmv_convolution_args& args, \
                       const PackedLayer& layer);                              \
  }
MMV_DECLARE_PACKED(cpu)
MMV_DECLARE_PACKED(device)

}  // namespace mmvoxel
