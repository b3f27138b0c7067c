// Leaves the calling thread on the CUDA context that it had, or on none.
//
// cudaSetDevice cannot do that: from CUDA 12 it opens a context, so going "back" to GPU 0 would
// cost every rank some hundred megabytes there. The driver's own calls open nothing.
#pragma once

#include <dlfcn.h>

namespace mmvoxel {
namespace device {

class ContextGuard {
 public:
  ContextGuard() : saved_(driver().get_current && driver().get_current(&context_) == 0) {}
  ContextGuard(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (saved_) driver().set_current(context_);
  }

 private:
  struct Driver {
    int (*get_current)(void**) = nullptr;
    int (*set_current)(void*) = nullptr;

    // If there is no driver, the next CUDA runtime call reports the error.
    Driver() {
      void* library = dlopen("libcuda.so.1", RTLD_LAZY);
      if (!library) return;
      get_current = reinterpret_cast<decltype(get_current)>(dlsym(library, "cuCtxGetCurrent"));
      set_current = reinterpret_cast<decltype(set_current)>(dlsym(library, "cuCtxSetCurrent"));
    }
  };

  static const Driver& driver() {
    static const Driver found;
    return found;
  }

  void* context_ = nullptr;
  bool saved_;
};

}  // namespace device
}  // namespace mmvoxel
