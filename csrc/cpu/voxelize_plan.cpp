// Gives each point its voxel's row and its rank there. Only that step is serial in a sample.
#include "backends.h"
#include "cpu/cell_keys.h"
#include "cpu/thread_pool.h"
#include "cpu/voxel_plan.h"

namespace mmvoxel {
namespace cpu {
namespace {

// Whether a point opens a voxel is a coin toss to the branch predictor, so nothing branches on
// it: the key is written as the next row's, and an empty slot reads as that row.
template <class Key>
uint32_t assign_rows(const SamplePlan plan, uint32_t from, uint32_t count, uint32_t rows) {
  const Key* keys = static_cast<const Key*>(plan.keys);
  Key* row_keys = static_cast<Key*>(plan.row_keys);
  const uint32_t end = from + count;
  for (uint32_t i = from; i < end; ++i) {
    prefetch(plan.slot_rows + home_slot(keys[lesser<uint32_t>(i + kKeysAhead, end - 1)], plan.slots));
    const Key key = row_keys[rows] = keys[i];
    uint32_t slot = home_slot(key, plan.slots), row = lesser(plan.slot_rows[slot], rows);
    while (__builtin_expect(row_keys[row] != key, 0)) {
      slot = next_slot(slot, plan.slots);
      row = lesser(plan.slot_rows[slot], rows);
    }
    // A full sample stays at most_rows, and a slot that holds most_rows still reads as empty.
    plan.slot_rows[slot] = plan.listed_rows[i] = row;
    rows = lesser(rows + (row == rows), plan.most_rows);
  }
  return rows;
}

template <class Key>
void plan_sample(const SamplePlan plan, uint32_t max_points) {
  memset(plan.slot_rows, 0xff, int64_t(plan.slots) * sizeof(uint32_t));
  uint32_t rows = 0, zeroed = 0;
  for (uint32_t from = 0; from < plan.point_count; from += kChunkPoints) {
    const uint32_t count = plan.listed_counts[from / kChunkPoints];
    rows = assign_rows<Key>(plan, from, count, rows);
    std::fill(plan.begin + zeroed, plan.begin + rows + 1, 0);
    zeroed = rows + 1;
    for (uint32_t i = from; i < from + count; ++i) {
      plan.listed_ranks[i] = plan.begin[plan.listed_rows[i]]++;
    }
  }
  *plan.tally = {rows, 0};
  if (rows == 0) plan.tally->notices = MMV_EMPTY_SAMPLE;
  if (rows > 0 && plan.begin[rows] > 0) plan.tally->notices = MMV_HIT_MAX_VOXELS;
  uint32_t members = 0;
  for (uint32_t row = 0; row < rows; ++row) {
    const uint32_t kept = lesser(plan.begin[row], max_points);
    plan.begin[row] = members;
    members += kept;
  }
  plan.begin[rows] = members;
}

template <class Key>
void plan_batch(const mmv_context& context, const VoxelPlan& plan, const mmv_voxelize_args& args) {
  const bool avx2 = simd_for(context) >= MMV_AVX2;
  with_dtype(args.clouds->dtype, [&](auto element) {
    parallel_for(context.threads, plan.chunks.size(), [&](int64_t task) {
      const Chunk chunk = plan.chunks[task];
      const SamplePlan& sample = plan.samples[chunk.sample];
      const KeyList<Key> list{static_cast<Key*>(sample.keys) + chunk.from,
                              sample.listed_points + chunk.from, 0};
      sample.listed_counts[chunk.from / kChunkPoints] =
          list_keys(plan.grid, static_cast<const decltype(element)*>(sample.points),
                    args.clouds->channels, chunk.from, chunk.to, avx2, list);
    });
  });
  parallel_for(context.threads, plan.samples.size(), [&](int64_t sample) {
    plan_sample<Key>(plan.samples[sample], uint32_t(args.max_points));
  });
}

}  // namespace

void voxelize_plan(mmv_context& context, mmv_voxelize_args& args) {
  const VoxelPlan plan(Workspace(context), args);
  plan.wide_keys ? plan_batch<uint64_t>(context, plan, args)
                 : plan_batch<uint32_t>(context, plan, args);
  int64_t rows = 0, notices = 0;
  for (const SamplePlan& sample : plan.samples) {
    rows += sample.tally->rows;
    notices |= sample.tally->notices;
  }
  if (args.device_count) {
    *args.device_count = int32_t(rows);
  } else {
    args.rows = rows;
    args.notices = notices;
  }
}

}  // namespace cpu
}  // namespace mmvoxel
