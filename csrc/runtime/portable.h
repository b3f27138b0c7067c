// The little that differs between host and device inside a kernel.
//
// A kernel is a functor called once per index, in any order and on any thread. A launch sequence
// is a function template over an executor, which provides:
//   kLanes                           how many channels one call of a row kernel should handle
//   for_each(n, f)                   f(i)
//   for_each(rows, columns, f)       f(row, column)
//   kRunsBlocks                      whether it has the next two, as CUDA does
//   for_each_block(n, f)             f(block, shared), on each of a block's threads: see block.h
//   multiprocessors()
//   resident_blocks(f)               how many of f's blocks the whole device holds at once
//   fill(pointer, byte, bytes)
//   scan(n, f, sums, scratch)        sums[i] = f(0) + ... + f(i - 1) for i in [0, n]
//   sort(buffers, n, bits, scratch)  stable, by the keys' low bits
//   scratch_bytes(n)                 for scan and sort
//   read(host, pointer, bytes)       waits for the device
//   keep(bytes)                      allocates a copy on the device, and waits for that
#pragma once

#include <cassert>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define MMV_HD __host__ __device__ __forceinline__
#else
#define MMV_HD inline
#endif

// An array stays in a GPU's registers only if every loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define MMV_UNROLL _Pragma("unroll")
#define MMV_ROLLED _Pragma("unroll 1")
#else
#define MMV_UNROLL
#define MMV_ROLLED
#endif

// GCC turns a short loop into vector instructions more surely if it has not unrolled it first.
#if defined(__CUDACC__) || defined(__clang__)
#define MMV_VECTORIZE MMV_UNROLL
#define MMV_ALWAYS_UNROLL MMV_UNROLL
#else
#define MMV_VECTORIZE _Pragma("GCC unroll 2")
#define MMV_ALWAYS_UNROLL _Pragma("GCC unroll 32")
#endif

namespace mmvoxel {

// What a fill with 0xff leaves: above every index, and -1 once cast to int32.
constexpr uint32_t kNone = 0xffffffffu;

struct SortBuffers {
  uint32_t* keys;
  uint32_t* values;
  uint32_t* spare_keys;
  uint32_t* spare_values;
};

template <class T>
MMV_HD T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
MMV_HD T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
MMV_HD T magnitude(T value) {
  return value < 0 ? -value : value;
}

// How many of 0 to count - 1 pass a test that holds up to some number, and for none after it.
template <class Test>
MMV_HD int64_t count_leading(int64_t count, const Test& passes) {
  int64_t next = 0;
  while (next < count) {
    const int64_t middle = (next + count) / 2;
    passes(middle) ? next = middle + 1 : count = middle;
  }
  return next;
}

MMV_HD int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
MMV_HD int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

// A number of rows that only the device may know. Kernels are launched for the capacity.
struct RowCount {
  const int32_t* on_device;  // null if it is the capacity
  int32_t capacity;

  MMV_HD int32_t get() const { return on_device ? *on_device : capacity; }
};

// What `expect` found on a CPU. The thread pool hands its helpers' faults to the caller.
inline thread_local const char* last_fault = nullptr;

__attribute__((noinline, cold)) inline void note_fault(const char* fault) { last_fault = fault; }

// Checks an index as it is used, which takes no extra pass and no wait. On a GPU, as with torch's
// own indexing, a failure prints the fault, and a later CUDA call reports a "device-side assert".
MMV_HD bool expect(bool holds, const char* fault) {
#ifdef __CUDA_ARCH__
  if (!holds) __assert_fail(fault, "mmvoxel", 0, "");
#else
  if (!holds) note_fault(fault);
#endif
  return holds;
}

MMV_HD bool is_below(int64_t index, int64_t count) { return uint64_t(index) < uint64_t(count); }

MMV_HD int lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __ffs(bits) - 1;
#else
  return __builtin_ffs(bits) - 1;
#endif
}

MMV_HD int count_bits(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}

inline int bits_to_hold(uint64_t largest) { return largest ? 64 - __builtin_clzll(largest) : 1; }

// A bijection that spreads lattice points, which a bare multiplication would leave in runs.
MMV_HD uint64_t scramble(uint64_t key) {
  key *= 0x9e3779b97f4a7c15ull;
  return (key ^ key >> 32) * 0xd6e8feb86659fd93ull;
}

MMV_HD uint32_t home_slot(uint32_t hash, uint32_t slots) { return uint64_t(hash) * slots >> 32; }
MMV_HD uint32_t home_slot(uint64_t hash, uint32_t slots) {
  return home_slot(uint32_t(hash >> 32), slots);
}
MMV_HD uint32_t next_slot(uint32_t slot, uint32_t slots) { return slot + 1 < slots ? slot + 1 : 0; }

MMV_HD void prefetch(const void* address) {
#ifndef __CUDA_ARCH__
  __builtin_prefetch(address);
#endif
}

// Branch-free on the host, where a mispredicted branch costs more than an extra store.
MMV_HD void store_if(bool wanted, uint32_t* address, uint32_t value) {
#ifdef __CUDA_ARCH__
  if (wanted) *address = value;
#else
  uint32_t discarded;
  uint32_t* volatile places[] = {&discarded, address};
  *places[wanted] = value;
#endif
}

template <int kCount>
struct ConstantCount {
  MMV_HD constexpr operator int() const { return kCount; }
};

// Passes the usual widths as constants, which turns a row's loop into an instruction or two.
template <class Body>
void with_width(int64_t width, const Body& body) {
  switch (width) {
    case 3:
      return body(ConstantCount<3>{});
    case 4:
      return body(ConstantCount<4>{});
    case 5:
      return body(ConstantCount<5>{});
    default:
      return body(width);
  }
}

// Atomics are relaxed, as CUDA's are, and return the value that they found.

template <class Word>
MMV_HD Word atomic_load(const Word* address) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile Word*>(address);
#else
  return __atomic_load_n(address, __ATOMIC_RELAXED);
#endif
}

MMV_HD uint32_t atomic_add(uint32_t* address, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicAdd(address, value);
#else
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
#endif
}

MMV_HD uint32_t atomic_swap_if(uint32_t* address, uint32_t expected, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(address, expected, value);
#else
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

MMV_HD uint64_t atomic_swap_if(uint64_t* address, uint64_t expected, uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(reinterpret_cast<unsigned long long*>(address), expected, value);
#else
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

// These two read first, so that threads that would change nothing skip the contended atomic.
template <class Word>
MMV_HD void atomic_or(Word* address, Word bits) {
  if ((atomic_load(address) & bits) == bits) return;
#ifdef __CUDA_ARCH__
  using Known = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  atomicOr(reinterpret_cast<Known*>(address), Known(bits));
#else
  __atomic_fetch_or(address, bits, __ATOMIC_RELAXED);
#endif
}

MMV_HD uint32_t atomic_min(uint32_t* address, uint32_t value) {
  uint32_t found = atomic_load(address);
#ifdef __CUDA_ARCH__
  return found <= value ? found : atomicMin(address, value);
#else
  while (value < found && !__atomic_compare_exchange_n(address, &found, value, true,
                                                       __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
  return found;
#endif
}

}  // namespace mmvoxel
