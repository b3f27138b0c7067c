// What the threads of a block do together: one wrapper for each instruction.
//
// A block kernel is a functor with a `Shared` struct and operator()(block, shared). It names its
// `kThreads`, and the `kResidentBlocks` that a multiprocessor's registers should hold.
// Outside nvcc the wrappers are only declared, and tests/native/block_emulator.cpp defines them.
#pragma once

#include "runtime/scalars.h"

#ifdef __CUDACC__
#define MMV_DEVICE __device__ __forceinline__
#else
#define MMV_DEVICE inline
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define MMV_SM80 1  // redux, cp.async, and mma.sync in all of the three types that mma.h has
#else
#define MMV_SM80 0
#endif

namespace mmvoxel {

constexpr int kWarpThreads = 32;

// What one asynchronous copy moves.
template <class T>
using Chunk = Pack<T, 16 / sizeof(T)>;

#ifdef __CUDACC__

MMV_DEVICE int thread_index() { return threadIdx.x; }
MMV_DEVICE void sync_block() { __syncthreads(); }
MMV_DEVICE uint32_t warp_ballot(bool vote) { return __ballot_sync(0xffffffffu, vote); }
MMV_DEVICE int32_t warp_max(int32_t value) {
#if MMV_SM80
  return __reduce_max_sync(0xffffffffu, value);
#else
  for (int step = kWarpThreads / 2; step; step /= 2) {
    value = greater(value, __shfl_xor_sync(0xffffffffu, value, step));
  }
  return value;
#endif
}
// The value of the thread whose lane differs from this one's in these bits.
template <class T>
MMV_DEVICE T warp_exchange(T value, int lane_bits) {
  return __shfl_xor_sync(0xffffffffu, value, lane_bits);
}

// Keeps a value in registers, where the compiler would work it out again in every step of a loop.
template <class T>
MMV_DEVICE T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}
MMV_DEVICE int32_t opaque(int32_t value) {
  asm("" : "+r"(value));
  return value;
}

// One instruction, where a product of 64-bit indices would take several.
template <class T>
MMV_DEVICE const T* row_of(const T* first, int32_t row, int32_t row_bytes) {
  int64_t offset;  // ptxas fuses this with the addition, but takes a mad.wide apart
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(offset) : "r"(row), "r"(row_bytes));
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(first) + offset);
}

// Of memory that the kernel does not write.
MMV_DEVICE int32_t read_global(const int32_t* address) { return __ldg(address); }

MMV_DEVICE uint32_t shared_address(const void* pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

// Starts copying a chunk, or zeros if it is not wanted, in which case `global` is not read.
// It goes through L1, where taps share rows and blocks share weights: a fifth less time on an H100.
MMV_DEVICE void copy_async(void* shared, const void* global, bool wanted) {
#if MMV_SM80
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(wanted ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(shared) = wanted ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

// Closes a group of this thread's copies.
MMV_DEVICE void commit_copies() {
#if MMV_SM80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's newest kPending groups. Others see them after a barrier.
template <int kPending>
MMV_DEVICE void wait_for_copies() {
#if MMV_SM80
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
#endif
}

#else

int thread_index();
void sync_block(const char* file = __builtin_FILE(), int line = __builtin_LINE());
uint32_t warp_ballot(bool vote);
int32_t warp_max(int32_t value);
uint64_t warp_exchange_word(uint64_t word, int lane_bits);
template <class T>
T warp_exchange(T value, int lane_bits) {
  uint64_t word = 0;
  memcpy(&word, &value, sizeof value);
  return same_bits<T>(warp_exchange_word(word, lane_bits));
}
template <class T>
T opaque(T value) {
  return value;
}
template <class T>
const T* row_of(const T* first, int32_t row, int32_t row_bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<intptr_t>(first) + int64_t(row) * row_bytes);
}
inline int32_t read_global(const int32_t* address) { return *address; }
void copy_async(void* shared, const void* global, bool wanted);
void commit_copies();
void wait_for_copies(int pending);
template <int kPending>
void wait_for_copies() {
  wait_for_copies(kPending);
}

#endif

// Runs steps through a ring of stages in shared memory, loading ahead of the one in use. `load`
// starts one step's copies into a stage, and is called for the steps in order. Both get a stage's
// first byte, so that a thread's own offsets into it can be worked out once.
template <class Stage, int kStages, class Load, class Use>
MMV_DEVICE void run_pipeline(Stage (&stages)[kStages], int steps, const Load& load,
                             const Use& use) {
  constexpr int kBytes = sizeof(Stage), kLast = (kStages - 1) * kBytes;
  char* const first = reinterpret_cast<char*>(stages);
  for (int step = 0; step < kStages - 1; ++step) {
    if (step < steps) load(first + step * kBytes);
    commit_copies();
  }
  int used = 0, spare = kLast;
  MMV_ROLLED for (; steps > 0; --steps) {
    wait_for_copies<kStages - 2>();
    sync_block();  // this stage has arrived, and every warp has left the one before
    if (steps >= kStages) load(first + spare);
    commit_copies();
    use(first + used);
    spare = used;
    used = used == kLast ? 0 : used + kBytes;
  }
}

}  // namespace mmvoxel
