// Runs launch sequences on the thread pool.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cpu/simd.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/portable.h"

namespace mmvoxel {
namespace cpu {

// `flatten` inlines the body, so each of these compiles it for its own instruction set.
template <class Body>
__attribute__((flatten)) void run_portable(const Body& body, int64_t from, int64_t to) {
  body(from, to);
}
template <class Body>
MMV_TARGET_AVX2 __attribute__((flatten)) void run_avx2(const Body& body, int64_t from, int64_t to) {
  body(from, to);
}

template <class Body>
MMV_TARGET_AVX512 __attribute__((flatten)) void run_avx512(const Body& body, int64_t from,
                                                           int64_t to) {
  body(from, to);
}

class Executor {
 public:
  static constexpr int kLanes = 64;
  static constexpr bool kRunsBlocks = false;

  explicit Executor(const mmv_context& context)
      : context_(context), avx2_(simd_for(context) >= MMV_AVX2) {}

  template <class Kernel>
  void for_each(int64_t count, const Kernel& kernel) {
    for_ranges(count, grain_for(count), [&](int64_t from, int64_t to) {
      const Kernel local = kernel;  // a copy cannot alias the outputs
      for (int64_t i = from; i < to; ++i) local(i);
    });
  }

  template <class Kernel>
  void for_each(int64_t rows, int64_t columns, const Kernel& kernel) {
    for_ranges(rows, grain_for(rows), [&](int64_t from, int64_t to) {
      const Kernel local = kernel;
      for (int64_t row = from; row < to; ++row) {
        for (int64_t column = 0; column < columns; ++column) local(row, column);
      }
    });
  }

  // For a kernel that gains by AVX-512. Each costs compile time, so the others stop at AVX2.
  template <class Kernel>
  void for_each_wide(int64_t count, const Kernel& kernel) {
    for_each_wide(count, grain_for(count), kernel);
  }

  template <class Kernel>
  void for_each_wide(int64_t count, int64_t grain, const Kernel& kernel) {
    const auto body = [&](int64_t from, int64_t to) {
      const Kernel local = kernel;
      for (int64_t i = from; i < to; ++i) local(i);
    };
    if (!has_avx512()) return for_ranges(count, grain, body);
    parallel_for(context_, divide_up(count, grain), [&](int64_t task) {
      run_avx512(body, task * grain, std::min(count, (task + 1) * grain));
    });
  }

  // For tuned code whose items are few and long, such as whole clouds.
  template <class Task>
  void for_each_task(int64_t count, const Task& task) {
    for_ranges(count, 1, [&](int64_t item, int64_t) { Task{task}(item); });
  }

  bool has_avx512() const { return simd_for(context_) >= MMV_AVX512; }
  int64_t threads() const { return threads_at_hand(context_); }

  void fill(void* pointer, int byte, int64_t bytes) {
    for_ranges(bytes, 1 << 20, [&](int64_t from, int64_t to) {
      memset(static_cast<char*>(pointer) + from, byte, to - from);
    });
  }

  template <class Term>
  void scan(int64_t count, const Term& term, uint64_t* sums, void*) {
    run(
        [&](int64_t from, int64_t to) {
          const Term local = term;
          uint64_t total = sums[0] = 0;
          for (int64_t i = from; i < to; ++i) sums[i + 1] = total += local(i);
        },
        0, count);
  }

  SortBuffers sort(const SortBuffers& buffers, int64_t count, int bits, void* scratch,
                   bool copies_back = true);
  static int64_t scratch_bytes(int64_t count);

  void read(void* host, const void* pointer, int64_t bytes) { memcpy(host, pointer, bytes); }

  static std::shared_ptr<void> keep(const std::vector<char>& bytes) {
    struct alignas(64) Line {
      char bytes[64];
    };
    const auto lines = std::make_shared<std::vector<Line>>(divide_up(bytes.size(), sizeof(Line)));
    return {lines, memcpy(lines->data(), bytes.data(), bytes.size())};
  }

 private:
  // Several tasks per thread balance the load. Small jobs run on the calling thread.
  int64_t grain_for(int64_t count) const {
    return std::max<int64_t>(256, divide_up(count, 8 * context_.threads));
  }

  template <class Body>
  void run(const Body& body, int64_t from, int64_t to) const {
    avx2_ ? run_avx2(body, from, to) : run_portable(body, from, to);
  }

  template <class Body>
  void for_ranges(int64_t count, int64_t grain, const Body& body) const {
    parallel_for(context_, divide_up(count, grain), [&](int64_t task) {
      run(body, task * grain, std::min(count, (task + 1) * grain));
    });
  }

  const mmv_context& context_;
  bool avx2_;
};

}  // namespace cpu
}  // namespace mmvoxel
