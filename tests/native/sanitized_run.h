// Calls ops through the C interface, with buffers that have their exact size and start as garbage.
#pragma once

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <vector>

#include "runtime/scalars.h"

using Bytes = std::vector<char>;
constexpr int kElementBytes[] = {4, 8, 2, 2};

// Of all results so far, for comparing one processor's with another's.
inline uint64_t checksum = 0;
inline void add_to_checksum(const Bytes& bytes) {
  for (char byte : bytes) checksum = (checksum ^ uint8_t(byte)) * 0x100000001b3;
}

class Run {
 public:
  // With `separate`, each working array is an allocation of its own. Otherwise they share one.
  Run(int64_t device, int64_t simd, bool separate)
      : context_{device,  nullptr, 3,       simd,
                 nullptr, 0,       nullptr, separate ? working_array : nullptr} {}

  template <class T>
  T* output(int64_t count, int64_t bytes = sizeof(T)) {
    outputs.emplace_back(count * bytes, on_cpu() ? 0x3c : 0xc3);
    return reinterpret_cast<T*>(outputs.back().data());
  }

  // A _write call keeps the workspace of its _plan.
  template <class Args>
  void call(int (*op)(mmv_context*, Args*), Args& args, bool keep_workspace = false) {
    if (!keep_workspace) context_.workspace_bytes = 0, working_arrays_.clear();
    garbage_ = on_cpu() ? 0x3c : 0xc3;
    int status = op(&context_, &args);
    if (status == MMV_NEEDS_WORKSPACE && !keep_workspace) {
      context_.workspace = working_array(0, context_.workspace_bytes);
      status = op(&context_, &args);
    }
    if (status != MMV_OK) throw std::runtime_error(mmv_last_error());
  }

  bool on_cpu() const { return context_.device < 0; }

  std::vector<Bytes> outputs;  // both backends must leave the same bytes in these

 private:
  static void* working_array(int64_t number, int64_t bytes) {
    if (number == int64_t(working_arrays_.size())) {
      void* memory = nullptr;
      if (posix_memalign(&memory, 64, bytes)) throw std::bad_alloc();
      working_arrays_.emplace_back(memset(memory, garbage_, bytes), std::free);
    }
    return working_arrays_[number].get();
  }

  static inline std::vector<std::unique_ptr<void, void (*)(void*)>> working_arrays_;
  static inline char garbage_;
  mmv_context context_;
};
