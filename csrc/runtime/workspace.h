// Carves the caller's workspace into arrays.
#pragma once

#include "runtime/portable.h"
#include "voxel_layer.h"

namespace mmvoxel {

struct WorkspaceTooSmall {
  int64_t needed_bytes;
};

// Take every array, then call require() before touching one. The same sequence of takes gives the
// same arrays, which is how a _write call finds what its _plan left.
class Workspace {
 public:
  explicit Workspace(const mmv_context& context)
      : base_(reinterpret_cast<uintptr_t>(context.workspace)), bytes_(context.workspace_bytes) {}

  template <class T>
  T* take(int64_t count) {
    T* array = reinterpret_cast<T*>(base_ + used_);
    used_ += divide_up(count * sizeof(T), kAlignment) * kAlignment;
    return array;
  }

  SortBuffers take_sort_buffers(int64_t count) {
    return {take<uint32_t>(count), take<uint32_t>(count), take<uint32_t>(count),
            take<uint32_t>(count)};
  }

  void require() const {
    if (used_ > bytes_) throw WorkspaceTooSmall{used_};
  }

 private:
  static constexpr int64_t kAlignment = 256;
  uintptr_t base_;
  int64_t bytes_;
  int64_t used_ = 0;
};

}  // namespace mmvoxel
