// Every launch sequence, and the macro that binds one to an executor.
#pragma once

#include "kernels/dynamic_voxelize.h"
#include "kernels/neighbours.h"
#include "kernels/rows.h"
#include "kernels/scatter.h"
#include "kernels/trilinear.h"
#include "kernels/voxelize_write.h"

// Defines one function of backends.h with the `Executor` of the enclosing namespace.
#define MMV_LAUNCH_ON_EXECUTOR(name, Args)             \
  void name(mmv_context& context, Args& args) {        \
    Executor executor(context);                        \
    launch_##name(executor, Workspace(context), args); \
  }
