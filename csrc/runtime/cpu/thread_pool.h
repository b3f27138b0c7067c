// Shares tasks among threads.
//
// After each torch op, its OpenMP threads spin on every core, and would take half the CPU time from
// any other threads. So tasks run on that team when the caller passes it. Otherwise they run on the
// library's own pool: OpenMP does not survive fork, and some torch builds lack it.
#pragma once

#include <cstdint>

#include "voxel_layer.h"

namespace mmvoxel {
namespace cpu {

enum class Schedule {
  // Each thread starts on its own partition of the tasks, the same one in every call, so the rows
  // that it wrote last are still in its cache. It then takes tasks from the other partitions.
  kPartitioned,
  kInOrder,  // tasks start in order, so one may wait for an earlier one
};

// For work that costs more in all when it is cut up. It is 1 while the caller works alone.
int64_t threads_at_hand(const mmv_context& context);

void run_tasks(const mmv_context& context, int64_t tasks, Schedule schedule,
               void (*run)(const void*, int64_t), const void* body);

// Calls body(task) for each task in [0, tasks), on the caller and up to threads - 1 helpers. The
// body must not throw.
template <class Body>
void parallel_for(const mmv_context& context, int64_t tasks, const Body& body,
                  Schedule schedule = Schedule::kPartitioned) {
  run_tasks(
      context, tasks, schedule,
      [](const void* erased, int64_t task) { (*static_cast<const Body*>(erased))(task); }, &body);
}

}  // namespace cpu
}  // namespace mmvoxel
