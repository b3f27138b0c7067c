// The C entry points: choose a backend and turn exceptions into status codes.
#include <cstdio>
#include <stdexcept>

#include "backends.h"
#include "runtime/cpu/simd.h"
#include "runtime/workspace.h"

namespace mmvoxel {
namespace {

thread_local char last_error[512];

template <class Args>
int call(void (*op)(mmv_context&, Args&), mmv_context& context, Args& args) {
  try {
    op(context, args);
    return MMV_OK;
  } catch (const WorkspaceTooSmall& shortage) {
    context.workspace_bytes = shortage.needed_bytes;
    return MMV_NEEDS_WORKSPACE;
  } catch (const std::exception& error) {
    std::snprintf(last_error, sizeof last_error, "%s", error.what());
    return MMV_FAILED;
  }
}

template <class Args>
void refuse_device(mmv_context&, Args&) {
  throw std::invalid_argument("this function takes CPU memory only");
}

}  // namespace
}  // namespace mmvoxel

using namespace mmvoxel;

#define MMV_DEFINE_OP(name, Args, on_device)                                   \
  int mmv_##name(mmv_context* context, Args* args) {                           \
    return call(context->device < 0 ? cpu::name : on_device, *context, *args); \
  }
#define MMV_DEFINE_DEVICE_OP(name, Args) MMV_DEFINE_OP(name, Args, device::name)
#define MMV_DEFINE_CPU_OP(name, Args) MMV_DEFINE_OP(name, Args, refuse_device<Args>)
MMV_DEVICE_OPS(MMV_DEFINE_DEVICE_OP)
MMV_CPU_OPS(MMV_DEFINE_CPU_OP)

int mmv_abi_version() { return MMV_ABI_VERSION; }
const char* mmv_last_error() { return last_error; }
int mmv_cpu_simd() { return cpu::best_simd(); }
int mmv_cuda_version() { return device::version(); }
const char* mmv_cuda_architectures() { return device::architectures(); }
