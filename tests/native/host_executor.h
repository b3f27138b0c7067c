// Runs the CUDA kernels and launch sequences on the host, in an order as arbitrary as a GPU's.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "block_emulator.h"
#include "runtime/mma.h"
#include "voxel_layer.h"

namespace mmvoxel {

// What CUDA would have been asked for. A launch is a kernel, a memset or a copy on the device.
inline int64_t device_waits = 0, device_launches = 0;
inline int device_multiprocessors = 132;  // an H100's

// As with a CUDA graph, a captured launch does not run: it is kept, with a copy of its arguments.
inline bool is_capturing = false;
inline std::vector<std::function<void()>> captured;

inline void submit(int launches, std::function<void()> work) {
  device_launches += launches;
  is_capturing ? captured.push_back(std::move(work)) : work();
}

inline void wait_for_device() {
  if (is_capturing) throw std::runtime_error("a capture cannot wait for the device");
  ++device_waits;
}

// Each launch visits its indices in a new random order, shared among kThreads threads.
template <int kThreads>
class HostExecutor {
 public:
  static constexpr int kLanes = 1;
  static constexpr bool kRunsBlocks = true;

  explicit HostExecutor(const mmv_context&) {}

  template <class Kernel>
  void for_each(int64_t count, const Kernel& kernel) {
    submit(count > 0, [=] { visit_shuffled(count, [&](int, int64_t i) { kernel(i); }); });
  }

  template <class Kernel>
  void for_each(int64_t rows, int64_t columns, const Kernel& kernel) {
    for_each(rows * columns, [=](int64_t i) { kernel(i / columns, i % columns); });
  }

  // Shared memory starts as NaN, in an allocation of its own for AddressSanitizer to guard.
  template <class Kernel>
  void for_each_block(int64_t blocks, const Kernel& kernel) {
    static_assert(sizeof(typename Kernel::Shared) <= 48 << 10, "not every GPU has more");
    submit(blocks > 0, [=] {
      visit_shuffled(blocks, [&](int worker, int64_t block) {
        const auto shared = std::make_unique<typename Kernel::Shared>();
        memset(shared.get(), 0xff, sizeof *shared);
        emulator::run_block(worker, Kernel::kThreads, shared.get(), sizeof *shared,
                            [&] { kernel(uint32_t(block), *shared); });
      });
    });
  }

  int multiprocessors() const { return device_multiprocessors; }
  bool has_tf32() const { return emulates_tensor_cores(); }

  template <class Kernel>
  int resident_blocks(const Kernel&) const {
    return Kernel::kResidentBlocks * device_multiprocessors;
  }

  void fill(void* pointer, int byte, int64_t bytes) {
    submit(bytes > 0, [=] { std::fill_n(static_cast<char*>(pointer), bytes, byte); });
  }

  template <class Term>
  void scan(int64_t count, const Term& term, uint64_t* sums, void* scratch) {
    submit(2, [=] {  // CUB sets up its tiles, then scans
      sums[0] = 0;
      visit_shuffled(count, [&](int, int64_t i) { sums[i + 1] = term(i); });
      std::partial_sum(sums, sums + count + 1, sums);
      memset(scratch, 0x5a, scratch_bytes(count));
    });
  }

  // As CUB does, it ignores the higher bits and spoils the spare buffers.
  SortBuffers sort(const SortBuffers& buffers, int64_t count, int bits, void* scratch,
                   bool copies_back = true) {
    if (count == 0) return buffers;
    // CUB's onesweep has two kernels and one a byte, a memset for each, and may end in the spares.
    const int passes = (bits + 7) / 8;
    const SortBuffers spares{buffers.spare_keys, buffers.spare_values, buffers.keys,
                             buffers.values};
    const SortBuffers sorted = passes % 2 && !copies_back ? spares : buffers;
    submit(2 * (2 + passes) + (copies_back ? passes % 2 * 2 : 0), [=] {
      std::vector<std::pair<uint32_t, uint32_t>> pairs;
      for (int64_t i = 0; i < count; ++i) pairs.emplace_back(buffers.keys[i], buffers.values[i]);
      const uint64_t mask = (uint64_t(1) << bits) - 1;
      std::stable_sort(pairs.begin(), pairs.end(),
                       [=](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
      for (int64_t i = 0; i < count; ++i) {
        sorted.keys[i] = pairs[i].first;
        sorted.values[i] = pairs[i].second;
        sorted.spare_keys[i] = sorted.spare_values[i] = 0x5a5a5a5a;
      }
      memset(scratch, 0x5a, scratch_bytes(count));
    });
    return sorted;
  }

  static int64_t scratch_bytes(int64_t count) { return count + 64; }

  void read(void* host, const void* pointer, int64_t bytes) {
    wait_for_device();
    memcpy(host, pointer, bytes);
  }

  std::shared_ptr<void> keep(const std::vector<char>& bytes) {
    wait_for_device();
    const auto copy = std::make_shared<std::vector<char>>(bytes);
    return {copy, copy->data()};
  }

 private:
  template <class Visit>
  static void visit_shuffled(int64_t count, const Visit& visit) {
    static thread_local std::mt19937 random;
    std::vector<uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    const auto run_share = [&](int worker) {
      for (int64_t at = worker; at < count; at += kThreads) visit(worker, order[at]);
    };
    std::vector<std::thread> others;
    for (int worker = 1; worker < kThreads; ++worker) others.emplace_back(run_share, worker);
    run_share(0);
    for (std::thread& other : others) other.join();
  }
};

// As the CPU backend, it lets Python reach the CUDA kernels with CPU tensors. As the device's, it
// runs them on threads for the sanitizers. Every family's source is compiled after this header.
#ifdef MMV_BACKEND
namespace MMV_BACKEND {
using Executor = HostExecutor<MMV_THREADS>;
}
#endif

}  // namespace mmvoxel
