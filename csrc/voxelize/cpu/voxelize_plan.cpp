// Gives each point its voxel's row. Inserting into the table is serial within a sample. Other
// threads compute keys ahead of the insertion, and one runs the pass of ranks.h behind it.
#include <thread>

#include "backends.h"
#include "runtime/cpu/thread_pool.h"
#include "voxelize/cpu/ranks.h"

namespace mmvoxel {
namespace cpu {
namespace {

constexpr uint32_t kKeysAhead = 48;  // how far ahead of its key a hash slot is fetched

// Whether a point opens a voxel is a coin toss to the branch predictor, so nothing branches on
// it: the key is written as the next row's, and an empty slot reads as that row. A full sample
// stays at max_rows, and a slot that holds max_rows still reads as empty.
template <bool kMayFill, bool kHashed, class Key>
uint32_t assign_rows(const SamplePlan plan, uint32_t from, uint32_t count, uint32_t rows) {
  const Key* keys = static_cast<const Key*>(plan.keys) + from;
  Key* row_keys = static_cast<Key*>(plan.row_keys);
  const auto home = [&](Key key) { return kHashed ? home_slot(key, plan.slots) : uint32_t(key); };
  const auto fetch = [&](uint32_t i) { prefetch(plan.slot_rows + home(keys[i])); };
  // Not in the list itself, where each store would wait for the core that wrote the keys.
  uint32_t found[kChunkPoints];
  const uint32_t first_row = rows;
  for (uint32_t i = 0; i < lesser(kKeysAhead, count); ++i) fetch(i);
  for (uint32_t i = 0; i < count; ++i) {
    if (i + kKeysAhead < count) fetch(i + kKeysAhead);
    const Key key = keys[i];
    uint32_t slot = home(key), held = plan.slot_rows[slot];
    if (kHashed) row_keys[rows] = key;
    while (kHashed && __builtin_expect(row_keys[lesser(held, rows)] != key, 0)) {
      slot = next_slot(slot, plan.slots);
      held = plan.slot_rows[slot];
    }
    plan.slot_rows[slot] = found[i] = lesser(held, rows);
    rows += held == kNone;
    if (kMayFill) rows = lesser(rows, plan.max_rows);
  }
  // The address of a key's store depends on the last load, and the next load waits for it. So keys
  // that nothing compares are written here.
  for (uint32_t i = 0, row = first_row; !kHashed && row < rows; row += found[i++] == row) {
    row_keys[row] = keys[i];
  }
  std::copy_n(found, count, plan.listed_rows + from);
  return rows;
}

template <class T, class Key>
class SamplePlanner {
 public:
  SamplePlanner(const VoxelPlan& batch, const SamplePlan& plan) : batch_(batch), plan_(plan) {
    std::fill_n(plan.chunks, plan.chunk_count, ChunkTally{kNone, 0, 0});
  }

  // Lists the next chunk that no thread has taken. Returns false if there is none.
  bool list_next_chunk() {
    const uint32_t chunk = __atomic_fetch_add(&next_chunk_, 1, __ATOMIC_RELAXED);
    if (chunk >= plan_.chunk_count) return false;
    const uint32_t from = chunk * kChunkPoints, to = lesser(from + kChunkPoints, plan_.point_count);
    const KeyList<Key> list{static_cast<Key*>(plan_.keys) + from, plan_.listed_points + from, 0,
                            plan_.hashed};
    const uint32_t listed = list_keys(batch_.grid, static_cast<const T*>(plan_.points),
                                      batch_.channels, from, to, batch_.avx2, list);
    __atomic_store_n(&plan_.chunks[chunk].listed, listed, __ATOMIC_RELEASE);
    return true;
  }

  void assign_all_rows() {
    memset(plan_.slot_rows, 0xff, int64_t(plan_.slots) * sizeof(uint32_t));
    uint32_t rows = 0;
    bool truncated = false, handed_over = false;
    for (uint32_t chunk = 0; chunk < plan_.chunk_count; ++chunk) {
      const uint32_t from = chunk * kChunkPoints, end = from + await_listed(chunk);
      if (rows + (end - from) <= plan_.max_rows) {
        rows = assign<false>(from, end, rows);
      } else {
        rows = assign<true>(from, end, rows);
        truncated = truncated ||
                    std::count(plan_.listed_rows + from, plan_.listed_rows + end, plan_.max_rows);
      }
      plan_.chunks[chunk].rows_so_far = rows;
      __atomic_store_n(&assigned_, chunk + 1, __ATOMIC_RELEASE);
      if (!handed_over && atomic_load(&has_follower_)) {
        __atomic_store_n(&followers_first_, chunk, __ATOMIC_RELEASE);
        handed_over = true;
      }
      if (!handed_over) follow_chunk(batch_, plan_, chunk);
    }
    if (!handed_over) __atomic_store_n(&followers_first_, plan_.chunk_count, __ATOMIC_RELEASE);
    *plan_.tally = {rows, uint32_t(truncated ? MMV_HIT_MAX_VOXELS : rows ? 0 : MMV_EMPTY_SAMPLE)};
  }

  // The first helper to arrive runs the pass of ranks.h, and lists keys while it waits for a chunk.
  // The other helpers only list keys.
  void help() {
    if (atomic_swap_if(&has_follower_, 0, 1) != 0) {
      while (list_next_chunk()) {
      }
      return;
    }
    uint32_t chunk;
    list_until(
        [&] { return (chunk = __atomic_load_n(&followers_first_, __ATOMIC_ACQUIRE)) != kNone; });
    for (; chunk < plan_.chunk_count; ++chunk) {
      list_until([&] { return __atomic_load_n(&assigned_, __ATOMIC_ACQUIRE) > chunk; });
      follow_chunk(batch_, plan_, chunk);
    }
  }

 private:
  template <bool kMayFill>
  uint32_t assign(uint32_t from, uint32_t end, uint32_t rows) const {
    return plan_.hashed ? assign_rows<kMayFill, true, Key>(plan_, from, end - from, rows)
                        : assign_rows<kMayFill, false, Key>(plan_, from, end - from, rows);
  }

  template <class Condition>
  void list_until(const Condition& holds) {
    while (!holds()) {
      if (atomic_load(&next_chunk_) >= plan_.chunk_count || !list_next_chunk())
        std::this_thread::yield();
    }
  }

  uint32_t await_listed(uint32_t chunk) {
    uint32_t listed;
    list_until([&] {
      return (listed = __atomic_load_n(&plan_.chunks[chunk].listed, __ATOMIC_ACQUIRE)) != kNone;
    });
    return listed;
  }

  const VoxelPlan& batch_;
  SamplePlan plan_;
  alignas(64) uint32_t next_chunk_ = 0;
  uint32_t assigned_ = 0, has_follower_ = 0, followers_first_ = kNone;
};

template <class T, class Key>
void plan_batch(const mmv_context& context, const VoxelPlan& plan) {
  std::vector<SamplePlanner<T, Key>> planners;
  int64_t helpers_wanted = 0;
  for (const SamplePlan& sample : plan.samples) {
    planners.emplace_back(plan, sample);
    if (sample.chunk_count > 2) helpers_wanted = 3;
  }
  const int64_t samples = planners.size();
  parallel_for(
      context, samples * (1 + helpers_wanted),
      [&](int64_t task) {
        if (task < samples) return planners[task].assign_all_rows();
        planners[task % samples].help();
      },
      Schedule::kInOrder);
}

}  // namespace

void voxelize_plan(mmv_context& context, mmv_voxelize_args& args) {
  const VoxelPlan plan(context, args);
  with_dtype(args.clouds->dtype, [&](auto element) {
    using T = decltype(element);
    plan.wide_keys ? plan_batch<T, uint64_t>(context, plan)
                   : plan_batch<T, uint32_t>(context, plan);
  });
  int64_t rows = 0, notices = 0;
  for (const SamplePlan& sample : plan.samples) {
    rows += sample.tally->rows;
    notices |= sample.tally->notices;
  }
  if (args.overflowed) *args.overflowed = (notices & MMV_HIT_MAX_VOXELS) != 0;
  if (args.device_count) {
    *args.device_count = int32_t(rows);
  } else {
    args.rows = rows;
    args.notices = notices;
  }
}

}  // namespace cpu
}  // namespace mmvoxel
