// Defines ops as their launch sequences. Each FAMILY/NAME.cu is compiled once for each executor:
// by nvcc, as C++ for the CPU, and by the tests, which define MMV_BACKEND and bring their own.
#pragma once

#include <stdexcept>

#include "backends.h"
#include "runtime/workspace.h"

#define MMV_LAUNCH(name)                                                     \
  void mmvoxel::MMV_BACKEND::name(mmv_context& context, name##_args& args) { \
    Executor executor(context);                                              \
    launch_##name(executor, Workspace(context), args);                       \
  }

#ifdef __CUDACC__
#include "runtime/cuda/executor.cuh"
#define MMV_BACKEND device
#define MMV_LAUNCH_ON_CPU(name)                                 \
  void mmvoxel::device::name(mmv_context&, name##_args&) {      \
    throw std::invalid_argument(#name " runs only on the CPU"); \
  }
#else
#define MMV_LAUNCH_ON_CPU MMV_LAUNCH
#endif

// MMV_LAUNCH_ON_CUDA is for an op that has a tuned function in its family's cpu/.
#ifdef MMV_BACKEND
#define MMV_LAUNCH_ON_CUDA MMV_LAUNCH
#define MMV_RUNS_CUDA_KERNELS 1
#else
#include "runtime/cpu/executor.h"
#define MMV_BACKEND cpu
#define MMV_LAUNCH_ON_CUDA(name)
#define MMV_RUNS_CUDA_KERNELS 0
#endif
