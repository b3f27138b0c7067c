// Runs a block kernel on the host: defines what csrc/runtime/block.h and mma.h declare.
//
// Each thread is a fibre. Between barriers a warp runs alone, and the warps take turns in a random
// order. An asynchronous copy leaves NaN until it is waited for. Under ThreadSanitizer, only
// barriers order the threads of a block, so a missing one is a data race whatever the schedule.
#pragma once

#include <cstdint>
#include <functional>

namespace mmvoxel {
namespace emulator {

struct Settings {
  bool tensor_cores = true;
  // Planted faults, to show that the checks can fail.
  const char* skipped_file = "";  // the barrier at this line of this file does nothing
  int skipped_line = 0;
  int extra_pending_copies = 0;  // each wait leaves this many more groups in flight
};
extern Settings settings;

// Calls body on each thread. Calls with different workers, up to 4, may run at the same time.
void run_block(int worker, int threads, void* shared, size_t shared_bytes,
               const std::function<void()>& body);

int64_t mma_count();

}  // namespace emulator
}  // namespace mmvoxel
