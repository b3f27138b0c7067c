#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "runtime/portable.h"

namespace mmvoxel {
namespace cpu {
namespace {

// Long enough to bridge the serial steps of one op, since waking a thread costs as much as a step.
constexpr std::chrono::microseconds kSpinTime(600);

constexpr int64_t kMaxPartitions = 16;

struct Job {
  void (*run)(const void*, int64_t);
  const void* body;
  int64_t tasks, helpers, partitions;
  std::fenv_t float_mode{};  // the caller may flush denormals, and every thread must agree
  std::thread::id caller = std::this_thread::get_id();
  struct alignas(64) {
    std::atomic<int64_t> started{0};
  } progress[kMaxPartitions]{};
  std::atomic<int64_t> cpu_nanoseconds{0};  // of torch's team
  std::atomic<const char*> fault{nullptr};

  void work() {
    static std::atomic<int64_t> helpers_seen{0};
    static thread_local const int64_t own_number = helpers_seen++;
    const bool is_first = partitions == 1 || std::this_thread::get_id() == caller;
    const int64_t own = is_first ? 0 : 1 + own_number % (partitions - 1);
    for (int64_t visited = 0; visited < partitions; ++visited) {
      const int64_t partition = (own + visited) % partitions;
      const int64_t first = tasks * partition / partitions,
                    end = tasks * (partition + 1) / partitions;
      for (int64_t task; (task = first + progress[partition].started.fetch_add(
                                             1, std::memory_order_relaxed)) < end;) {
        run(body, task);
      }
    }
    if (last_fault) fault = std::exchange(last_fault, nullptr);
  }
};

class Pool {
 public:
  // Returns false and does nothing if another caller is using the pool.
  bool try_run(Job& job) {
    if (taken_.exchange(true)) return false;
    hire(job.helpers);
    job_ = &job;
    wanted_ = job.helpers;
    ++jobs_posted_;
    if (sleepers_ > 0) {
      std::lock_guard<std::mutex> lock(sleep_mutex_);
      wake_.notify_all();
    }
    job.work();
    // A helper that has not arrived by now is not waited for.
    job_ = nullptr;
    while (visitors_ > 0) std::this_thread::yield();
    taken_ = false;
    return true;
  }

 private:
  void hire(int64_t helpers) {
    try {
      for (; hired_ < helpers; ++hired_) std::thread(&Pool::help, this, hired_).detach();
    } catch (const std::system_error&) {
      // No more threads can be started, so the existing ones do all the tasks.
    }
  }

  void help(int64_t rank) {
    for (uint64_t seen = 0;;) {
      await_job_after(seen, rank < wanted_);
      seen = jobs_posted_;
      ++visitors_;
      Job* job = job_;
      if (job && rank < job->helpers) {
        std::fesetenv(&job->float_mode);
        job->work();
      }
      --visitors_;
    }
  }

  void await_job_after(uint64_t seen, bool spin) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (spin && std::chrono::steady_clock::now() < deadline) {
      if (jobs_posted_ != seen) return;
      std::this_thread::yield();
    }
    std::unique_lock<std::mutex> lock(sleep_mutex_);
    ++sleepers_;
    wake_.wait(lock, [&] { return jobs_posted_ != seen; });
    --sleepers_;
  }

  std::atomic<bool> taken_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> jobs_posted_{0};
  std::atomic<int64_t> wanted_{0}, visitors_{0}, sleepers_{0};
  int64_t hired_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
};

// Never destroyed, because its threads outlive main. A forked child has none of them and may have
// inherited a held lock, so it starts a new pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

int64_t nanoseconds(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void work_in_team(void* erased) {
  Job& job = *static_cast<Job*>(erased);
  const int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  std::fenv_t own_mode;
  std::fegetenv(&own_mode);
  std::fesetenv(&job.float_mode);
  job.work();
  std::fesetenv(&own_mode);
  job.cpu_nanoseconds += nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
}

// A team waits for its last thread, which takes milliseconds if another process has that one's
// core. So count the time that the team saves. Once it has lost more, the caller works alone until
// that loss is a twentieth of the time since, and then tries the team again.
constexpr int64_t kMostSaved = 8'000'000, kMostLost = 20'000'000;
thread_local int64_t saved = kMostSaved;

void run_in_team(const mmv_context& context, Job& job) {
  const int64_t start = nanoseconds(CLOCK_MONOTONIC);
  if (saved < 0) {
    job.work();
    saved += (nanoseconds(CLOCK_MONOTONIC) - start) / 20;
    return;
  }
  // The whole team, even for fewer tasks: GCC's runtime ends the threads that a call leaves out.
  context.team(work_in_team, &job, unsigned(context.threads), 0);
  const int64_t taken = nanoseconds(CLOCK_MONOTONIC) - start;
  saved = std::clamp(saved + job.cpu_nanoseconds - taken, -kMostLost, kMostSaved);
}

}  // namespace

int64_t threads_at_hand(const mmv_context& context) {
  return context.team && saved < 0 ? 1 : context.threads;
}

void run_tasks(const mmv_context& context, int64_t tasks, Schedule schedule,
               void (*run)(const void*, int64_t), const void* body) {
  if (tasks == 1) return run(body, 0);
  const int64_t threads = std::max<int64_t>(1, std::min(context.threads, tasks));
  Job job{run, body, tasks, threads - 1,
          schedule == Schedule::kInOrder ? 1 : std::min(threads, kMaxPartitions)};
  if (job.helpers > 0) std::fegetenv(&job.float_mode);
  if (job.helpers > 0 && context.team) {
    run_in_team(context, job);
  } else if (job.helpers < 1 || !pool->try_run(job)) {
    job.work();
  }
  last_fault = job.fault;
}

}  // namespace cpu
}  // namespace mmvoxel
