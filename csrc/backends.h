// What api.cpp dispatches to. Either the .cu files or no_cuda.cpp define `device`.
#pragma once

#include "voxel_layer.h"

#define MMV_DECLARE_BACKEND_OP(name, Args) void name(mmv_context& context, Args& args);

// Defines one of those functions as its launch sequence, on the enclosing namespace's `Executor`.
#define MMV_LAUNCH_ON_EXECUTOR(name, Args)             \
  void name(mmv_context& context, Args& args) {        \
    Executor executor(context);                        \
    launch_##name(executor, Workspace(context), args); \
  }

namespace mmvoxel {
namespace cpu {
MMV_OPS(MMV_DECLARE_BACKEND_OP)
}  // namespace cpu

namespace device {
MMV_OPS(MMV_DECLARE_BACKEND_OP)
int version();
const char* architectures();
}  // namespace device
}  // namespace mmvoxel
