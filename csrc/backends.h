// What api.cpp dispatches to. One of backend.cu and no_cuda.cpp defines `device`.
#pragma once

#include "voxel_layer.h"

#define MMV_DECLARE_BACKEND_OP(name, Args) void name(mmv_context& context, Args& args);

namespace mmvoxel {
namespace cpu {
MMV_DEVICE_OPS(MMV_DECLARE_BACKEND_OP)
MMV_CPU_OPS(MMV_DECLARE_BACKEND_OP)
}  // namespace cpu

namespace device {
MMV_DEVICE_OPS(MMV_DECLARE_BACKEND_OP)
int version();
const char* architectures();
}  // namespace device
}  // namespace mmvoxel
