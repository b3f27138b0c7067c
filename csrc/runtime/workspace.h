// Carves the caller's workspace into arrays.
#pragma once

#include <vector>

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
      : base_(reinterpret_cast<uintptr_t>(context.workspace)),
        bytes_(context.workspace_bytes),
        arrays_(context.arrays) {}

  template <class T>
  T* take(int64_t count) {
    if (arrays_) return static_cast<T*>(arrays_(taken_++, count * sizeof(T)));
    T* array = reinterpret_cast<T*>(base_ + used_);
    used_ += round_up(count * sizeof(T), kAlignment);
    return array;
  }

  SortBuffers take_sort_buffers(int64_t count) {
    return {take<uint32_t>(count), take<uint32_t>(count), take<uint32_t>(count),
            take<uint32_t>(count)};
  }

  void require() const {
    if (used_ > bytes_) throw WorkspaceTooSmall{used_};
  }

  int64_t used_bytes() const { return used_; }

  struct Array {
    template <class T>
    Array(T* first, int64_t count)
        : first(reinterpret_cast<char*>(first)), bytes(count * sizeof(T)) {}
    char* first;
    int64_t bytes;
  };

  // Sets every bit of arrays that were taken one after another, with one launch.
  template <class Executor>
  void fill_with_none(Executor& executor, const std::vector<Array>& arrays) const {
    if (arrays_) {
      for (const Array& array : arrays) executor.fill(array.first, 0xff, array.bytes);
    } else {
      const Array &first = arrays.front(), &last = arrays.back();
      executor.fill(first.first, 0xff, last.first + last.bytes - first.first);
    }
  }

 private:
  static constexpr int64_t kAlignment = 256;
  uintptr_t base_;
  int64_t bytes_;
  mmv_array_source arrays_;
  int64_t used_ = 0, taken_ = 0;
};

}  // namespace mmvoxel
