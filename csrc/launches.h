// Every launch sequence, and the macro that binds one to an executor.
#pragma once

#include "neighbours/neighbours.h"
#include "point_voxel/rows.h"
#include "point_voxel/trilinear.h"
#include "scatter/scatter.h"
#include "voxelize/dynamic_voxelize.h"
#include "voxelize/voxelize_write.h"

// Defines one function of backends.h with the `Executor` of the enclosing namespace.
#define MMV_LAUNCH_ON_EXECUTOR(name, Args)             \
  void name(mmv_context& context, Args& args) {        \
    Executor executor(context);                        \
    launch_##name(executor, Workspace(context), args); \
  }
