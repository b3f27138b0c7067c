// The C entry points: choose a backend and turn exceptions into status codes.
#include <cinttypes>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "backends.h"
#include "runtime/cpu/simd.h"
#include "runtime/workspace.h"

namespace mmvoxel {
namespace {

thread_local char last_error[512];

void check_context(const mmv_context& context) {
  if (context.device < 0 && context.threads < 1) {
    throw std::invalid_argument("the context has no threads; on the CPU, set at least 1");
  }
  if (context.workspace_bytes <= 0) return;
  if (!context.workspace) {
    throw std::invalid_argument("the context's workspace is null, but workspace_bytes is not 0");
  }
  if (reinterpret_cast<uintptr_t>(context.workspace) % 64) {
    throw std::invalid_argument(
        "the context's workspace is not aligned to 64 bytes, which malloc does not promise; "
        "allocate it with posix_memalign, or on a GPU with cudaMalloc");
  }
}

template <class Args>
using Op = void (*)(mmv_context&, Args&);

template <class Args>
int call(Op<Args> on_cpu, Op<Args> on_device, mmv_context* context, Args* args) {
  try {
    if (!context || !args) throw std::invalid_argument("the context or the arguments are null");
    check_context(*context);
    if (context->device >= 0) return on_device(*context, *args), MMV_OK;
    last_fault = nullptr;
    on_cpu(*context, *args);
    if (!last_fault) return MMV_OK;
    std::snprintf(last_error, sizeof last_error, "%s", std::exchange(last_fault, nullptr));
    return MMV_BAD_INDEX;
  } catch (const WorkspaceTooSmall& shortage) {
    std::snprintf(last_error, sizeof last_error,
                  "the context's workspace has %" PRId64 " bytes, but the call needs %" PRId64
                  "; allocate that many before you call again",
                  context->workspace_bytes, shortage.needed_bytes);
    context->workspace_bytes = shortage.needed_bytes;
    return MMV_NEEDS_WORKSPACE;
  } catch (const std::exception& error) {
    std::snprintf(last_error, sizeof last_error, "%s", error.what());
    return dynamic_cast<const std::length_error*>(&error) ? MMV_TOO_LARGE : MMV_FAILED;
  }
}

}  // namespace
}  // namespace mmvoxel

using namespace mmvoxel;

#define MMV_DEFINE_OP(name, Args)                        \
  int mmv_##name(mmv_context* context, Args* args) {     \
    return call(cpu::name, device::name, context, args); \
  }
MMV_OPS(MMV_DEFINE_OP)

int64_t mmv_branch_workspace_bytes(const mmv_branch* branch) {
  return branch && branch->state ? static_cast<const BranchState*>(branch->state)->workspace_bytes
                                 : 0;
}

void mmv_branch_destroy(mmv_branch* branch) {
  if (!branch) return;
  delete static_cast<BranchState*>(branch->state);
  branch->state = nullptr;
}

int mmv_abi_version() { return MMV_ABI_VERSION; }
const char* mmv_last_error() { return last_error; }
int mmv_cpu_simd() { return cpu::best_simd(); }
int mmv_cuda_version() { return device::version(); }
const char* mmv_cuda_architectures() { return device::architectures(); }
