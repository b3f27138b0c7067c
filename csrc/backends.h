// What api.cpp dispatches to. Either the .cu files or no_cuda.cpp define `device`.
#pragma once

#include "voxel_layer.h"

#define MMV_DECLARE_BACKENDS(name, Args)       \
  using name##_args = Args;                    \
  namespace cpu {                              \
  void name(mmv_context& context, Args& args); \
  }                                            \
  namespace device {                           \
  void name(mmv_context& context, Args& args); \
  }

namespace mmvoxel {
MMV_OPS(MMV_DECLARE_BACKENDS)

// What mmv_branch::state points to, in either backend.
struct BranchState {
  virtual ~BranchState() = default;
  int64_t device, workspace_bytes;
};

namespace device {
int version();
const char* architectures();
}  // namespace device
}  // namespace mmvoxel
