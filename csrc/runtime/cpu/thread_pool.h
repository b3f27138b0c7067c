// The library's own threads. OpenMP would tie it to one torch build, and does not survive fork.
#pragma once

#include <cstdint>

namespace mmvoxel {
namespace cpu {

void run_tasks(int64_t threads, int64_t tasks, void (*run)(const void*, int64_t), const void* body);

// Calls body(task) for each task in [0, tasks), on the caller and up to threads - 1 helpers.
// Tasks start in order. The body must not throw.
template <class Body>
void parallel_for(int64_t threads, int64_t tasks, const Body& body) {
  run_tasks(
      threads, tasks,
      [](const void* erased, int64_t task) { (*static_cast<const Body*>(erased))(task); }, &body);
}

}  // namespace cpu
}  // namespace mmvoxel
