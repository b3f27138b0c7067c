// Runs the CUDA kernels and launch sequences on the host, in a schedule as unkind as a GPU's.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "runtime/portable.h"
#include "voxel_layer.h"

namespace mmvoxel {

inline int device_waits = 0;

// Each launch visits its indices in a new random order, shared among kThreads threads.
template <int kThreads>
class HostExecutor {
 public:
  static constexpr int kLanes = 1;

  explicit HostExecutor(const mmv_context&) {}

  template <class Kernel>
  void for_each(int64_t count, const Kernel& kernel) {
    static thread_local std::mt19937 random;
    std::vector<uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    const auto run_share = [&](int64_t first) {
      for (int64_t at = first; at < count; at += kThreads) kernel(order[at]);
    };
    std::vector<std::thread> others;
    for (int first = 1; first < kThreads; ++first) others.emplace_back(run_share, first);
    run_share(0);
    for (std::thread& other : others) other.join();
  }

  template <class Kernel>
  void for_each(int64_t rows, int64_t columns, const Kernel& kernel) {
    for_each(rows * columns, [&](int64_t i) { kernel(i / columns, i % columns); });
  }

  void fill(void* pointer, int byte, int64_t bytes) {
    std::fill_n(static_cast<char*>(pointer), bytes, byte);
  }

  template <class Term>
  void scan(int64_t count, const Term& term, uint64_t* sums, void* scratch) {
    sums[0] = 0;
    for_each(count, [&](int64_t i) { sums[i + 1] = term(i); });
    std::partial_sum(sums, sums + count + 1, sums);
    fill(scratch, 0x5a, scratch_bytes(count));
  }

  // As CUB does, it ignores the higher bits and spoils the spare buffers.
  void sort(const SortBuffers& buffers, int64_t count, int bits, void* scratch) {
    std::vector<std::pair<uint32_t, uint32_t>> pairs;
    for (int64_t i = 0; i < count; ++i) pairs.emplace_back(buffers.keys[i], buffers.values[i]);
    const uint64_t mask = (uint64_t(1) << bits) - 1;
    std::stable_sort(pairs.begin(), pairs.end(),
                     [=](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
    for (int64_t i = 0; i < count; ++i) {
      buffers.keys[i] = pairs[i].first;
      buffers.values[i] = pairs[i].second;
      buffers.spare_keys[i] = buffers.spare_values[i] = 0x5a5a5a5a;
    }
    fill(scratch, 0x5a, scratch_bytes(count));
  }

  static int64_t scratch_bytes(int64_t count) { return count + 64; }

  void read(void* host, const void* pointer, int64_t bytes) {
    ++device_waits;
    memcpy(host, pointer, bytes);
  }
};

}  // namespace mmvoxel
