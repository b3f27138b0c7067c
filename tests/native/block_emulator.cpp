// This file is never compiled with ThreadSanitizer, to which its bookkeeping would look like
// races. It reports the accesses that the instructions themselves make.
#include "block_emulator.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "fibre.h"
#include "runtime/mma.h"

extern "C" {
__attribute__((weak)) void __tsan_acquire(void* address);
__attribute__((weak)) void __tsan_release(void* address);
__attribute__((weak)) void __tsan_read_range(const void* address, size_t bytes);
__attribute__((weak)) void __tsan_write_range(const void* address, size_t bytes);
}

namespace mmvoxel {
namespace emulator {

Settings settings;

namespace {

constexpr int kMaxThreads = 512, kMaxWorkers = 4, kMaxCopies = 64;
using Words = Chunk<uint32_t>;

enum class Step {
  kDone,
  kBarrier,
  kBallot,
  kMax,
  kExchange,
  kLoad,
  kLoadTransposed,
  kMmaHalf,
  kMmaBFloat16,
  kMmaTf32
};

struct Copy {
  Words* to;
  const Words* from;  // null for zeros
  int group;
};

struct Thread {
  Fibre fibre;
  // The instruction that it has stopped at, and the operands.
  Step step;
  int line;
  uint32_t vote, *words, b[2];
  uint64_t exchanged;
  const uint32_t* a;
  const Words* row;
  float* totals;

  Copy copies[kMaxCopies];
  int started, finished, groups;
};

struct Block {
  Thread threads[kMaxThreads];
  Fibre scheduler;
  int created, running, barriers;
  const std::function<void()>* body;
  uintptr_t shared, shared_end;
  int64_t mmas;
  std::minstd_rand random;
  // A fast thread must not publish its next stretch of work at the barrier that it has just left.
  char start, end, barrier[2];
};

Block blocks[kMaxWorkers];
thread_local Block* current;

[[noreturn]] void fail(const char* fault) {
  std::fprintf(stderr, "block emulator: %s\n", fault);
  std::abort();
}

void acquire(char& place) {
  if (__tsan_acquire) __tsan_acquire(&place);
}
void release(char& place) {
  if (__tsan_release) __tsan_release(&place);
}
Words read(const Words* from) {
  if (__tsan_read_range) __tsan_read_range(from, sizeof *from);
  return *from;
}
void write(Words* to, Words value) {
  if (__tsan_write_range) __tsan_write_range(to, sizeof *to);
  *to = value;
}

const Words* aligned(const void* pointer) {
  if (reinterpret_cast<uintptr_t>(pointer) % sizeof(Words)) fail("a chunk is misaligned");
  return static_cast<const Words*>(pointer);
}

Words* in_shared(const void* pointer) {
  const uintptr_t at = reinterpret_cast<uintptr_t>(pointer);
  if (at < current->shared || at >= current->shared_end) fail("a chunk is not in shared memory");
  return const_cast<Words*>(aligned(pointer));
}

Thread& self() { return current->threads[current->running]; }

void stop_at(Block& block, Step step, int line = 0) {
  Thread& thread = block.threads[block.running];
  thread.step = step;
  thread.line = line;
  thread.fibre.switch_to(block.scheduler);
}

void run_thread() {
  for (Block& block = *current;;) {
    acquire(block.start);
    (*block.body)();
    release(block.end);
    stop_at(block, Step::kDone);
  }
}

void load_for_warp(Thread* lanes, bool transposed) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    const Thread* owners = lanes + 8 * matrix;
    uint32_t banks = 0;
    for (int row = 0; row < 8; ++row)
      banks |= 1 << reinterpret_cast<uintptr_t>(owners[row].row) / 16 % 8;
    if (banks != 0xff) fail("ldmatrix has a bank conflict");
    for (int lane = 0; lane < kWarpThreads; ++lane) {
      const int g = lane / 4, t = lane % 4;
      const auto half = [&](int row) { return owners[row].row->at[g / 2] >> g % 2 * 16 & 0xffff; };
      lanes[lane].words[matrix] =
          transposed ? half(2 * t) | half(2 * t + 1) << 16 : owners[g].row->at[t];
    }
  }
}

float factor(Half, uint32_t word, int part) { return widen(Half{uint16_t(word >> 16 * part)}); }
float factor(BFloat16, uint32_t word, int part) {
  return widen(BFloat16{uint16_t(word >> 16 * part)});
}
float factor(float, uint32_t word, int) { return same_bits<float>(word & ~0x1fffu); }

template <class T>
void multiply_for_warp(Thread* lanes) {
  constexpr int kParts = 4 / sizeof(T), kDepth = 8 * kParts;
  float a[16][kDepth], b[kDepth][8];
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    for (int part = 0; part < kParts; ++part) {
      const int g = lane / 4, k = lane % 4 * kParts + part;
      for (int i = 0; i < 4; ++i)
        a[g + i % 2 * 8][k + i / 2 * kDepth / 2] = factor(T{}, lanes[lane].a[i], part);
      for (int i = 0; i < 2; ++i) b[k + i * kDepth / 2][g] = factor(T{}, lanes[lane].b[i], part);
    }
  }
  for (int row = 0; row < 16; ++row) {
    float sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      lanes[row % 8 * 4 + column / 2].totals[row / 8 * 2 + column % 2] += sums[column];
    }
  }
}

void vote_for_warp(Thread* lanes) {
  uint32_t votes = 0;
  for (int lane = 0; lane < kWarpThreads; ++lane) votes |= lanes[lane].vote << lane;
  for (int lane = 0; lane < kWarpThreads; ++lane) lanes[lane].vote = votes;
}

void max_for_warp(Thread* lanes) {
  int32_t most = lanes->vote;
  for (int lane = 0; lane < kWarpThreads; ++lane) most = std::max<int32_t>(most, lanes[lane].vote);
  for (int lane = 0; lane < kWarpThreads; ++lane) lanes[lane].vote = most;
}

void exchange_for_warp(Thread* lanes) {
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    const int other = lane ^ lanes->vote;
    if (lane < other) std::swap(lanes[lane].exchanged, lanes[other].exchanged);
  }
}

void require_same_step(const Thread* threads, int count) {
  for (int i = 1; i < count; ++i) {
    if (threads[i].step != threads->step || threads[i].line != threads->line) {
      fail("threads that must act together are at different instructions");
    }
  }
}

// Up to the next barrier, or the end.
void run_warp(Block& block, int warp) {
  for (Thread* lanes = block.threads + warp * kWarpThreads;;) {
    const int scrambler = block.random() % kWarpThreads;
    for (int lane = 0; lane < kWarpThreads; ++lane) {
      block.running = warp * kWarpThreads + (lane ^ scrambler);
      block.scheduler.switch_to(block.threads[block.running].fibre);
    }
    require_same_step(lanes, kWarpThreads);
    const Step step = lanes->step;
    if (step == Step::kDone || step == Step::kBarrier) return;
    if (step == Step::kBallot) vote_for_warp(lanes);
    if (step == Step::kMax) max_for_warp(lanes);
    if (step == Step::kExchange) exchange_for_warp(lanes);
    if (step == Step::kLoad || step == Step::kLoadTransposed)
      load_for_warp(lanes, step != Step::kLoad);
    if (step == Step::kMmaHalf) multiply_for_warp<Half>(lanes);
    if (step == Step::kMmaBFloat16) multiply_for_warp<BFloat16>(lanes);
    if (step == Step::kMmaTf32) multiply_for_warp<float>(lanes);
    block.mmas += step >= Step::kMmaHalf;
  }
}

void stop_at_load(Step step, uint32_t* words, const void* row) {
  self().words = words;
  read(self().row = in_shared(row));
  stop_at(*current, step);
}

void stop_at_mma(Step step, float* totals, const uint32_t* a, uint32_t b0, uint32_t b1) {
  Thread& thread = self();
  thread.totals = totals, thread.a = a, thread.b[0] = b0, thread.b[1] = b1;
  stop_at(*current, step);
}

}  // namespace

void run_block(int worker, int threads, void* shared, size_t shared_bytes,
               const std::function<void()>& body) {
  if (threads > kMaxThreads || threads % kWarpThreads) fail("the block has an unsupported size");
  Block& block = *(current = blocks + worker);
  for (; block.created < threads; ++block.created)
    block.threads[block.created].fibre.create(run_thread);
  for (Thread& thread : block.threads) thread.started = thread.finished = thread.groups = 0;
  block.scheduler.adopt_caller();
  block.body = &body;
  block.shared = reinterpret_cast<uintptr_t>(shared);
  block.shared_end = block.shared + shared_bytes;
  release(block.start);
  int warps[kMaxThreads / kWarpThreads];
  const int warp_count = threads / kWarpThreads;
  for (int warp = 0; warp < warp_count; ++warp) warps[warp] = warp;
  do {
    for (int i = 0; i < warp_count; ++i) {
      std::swap(warps[i], warps[i + block.random() % (warp_count - i)]);
      run_warp(block, warps[i]);
    }
    require_same_step(block.threads, threads);
    block.barriers ^= 1;
  } while (block.threads->step != Step::kDone);
  acquire(block.end);
  for (int i = 0; i < threads; ++i) {
    if (block.threads[i].finished != block.threads[i].started) fail("a copy was never waited for");
  }
}

int64_t mma_count() {
  int64_t count = 0;
  for (const Block& block : blocks) count += block.mmas;
  return count;
}

}  // namespace emulator

using namespace emulator;

int thread_index() { return current->running; }

void sync_block(const char* file, int line) {
  if (line == settings.skipped_line && strstr(file, settings.skipped_file)) return;
  char& barrier = current->barrier[current->barriers];
  release(barrier);
  stop_at(*current, Step::kBarrier, line);
  acquire(barrier);
}

uint32_t warp_ballot(bool vote) {
  self().vote = vote;
  stop_at(*current, Step::kBallot);
  return self().vote;
}

int32_t warp_max(int32_t value) {
  self().vote = value;
  stop_at(*current, Step::kMax);
  return self().vote;
}

uint64_t warp_exchange_word(uint64_t word, int lane_bits) {
  self().exchanged = word, self().vote = lane_bits;
  stop_at(*current, Step::kExchange, lane_bits);
  return self().exchanged;
}

void copy_async(void* shared, const void* global, bool wanted) {
  Thread& thread = self();
  if (thread.started - thread.finished == kMaxCopies) fail("too many copies are in flight");
  const Words* from = aligned(global);
  thread.copies[thread.started++ % kMaxCopies] = {in_shared(shared), wanted ? from : nullptr,
                                                  thread.groups};
  write(in_shared(shared), {{kNone, kNone, kNone, kNone}});
}

void commit_copies() { ++self().groups; }

void wait_for_copies(int pending) {
  Thread& thread = self();
  for (; thread.finished < thread.started; ++thread.finished) {
    const Copy& copy = thread.copies[thread.finished % kMaxCopies];
    if (copy.group >= thread.groups - pending - settings.extra_pending_copies) return;
    write(copy.to, copy.from ? read(copy.from) : Words{});
  }
}

bool emulates_tensor_cores() { return settings.tensor_cores; }

void load_matrices(uint32_t (&words)[4], const void* row) { stop_at_load(Step::kLoad, words, row); }
void load_matrices_transposed(uint32_t (&words)[4], const void* row) {
  stop_at_load(Step::kLoadTransposed, words, row);
}

void mma(Half, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  stop_at_mma(Step::kMmaHalf, totals, a, b0, b1);
}
void mma(BFloat16, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  stop_at_mma(Step::kMmaBFloat16, totals, a, b0, b1);
}
void mma(float, float (&totals)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  stop_at_mma(Step::kMmaTf32, totals, a, b0, b1);
}

}  // namespace mmvoxel
