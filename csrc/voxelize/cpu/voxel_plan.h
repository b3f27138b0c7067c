// What voxelize_plan leaves in the workspace for voxelize_write.
#pragma once

#include <vector>

#include "scatter/segments.h"
#include "voxelize/batch.h"
#include "voxelize/cpu/cell_keys.h"

namespace mmvoxel {
namespace cpu {

constexpr uint32_t kChunkPoints = 2048;
constexpr int64_t kCachedSlots = 200'000;
constexpr int kMaxUnhashedBits = 20;     // pillar grids fit, and their table stays in cache
constexpr int64_t kWidenedChannels = 5;  // 16-bit means are summed this many columns at a time

// The points in range among kChunkPoints of a sample.
struct ChunkTally {
  uint32_t listed;
  uint32_t kept;         // of those, within max_points
  uint32_t rows_so_far;  // no point up to here is in a later row
};

struct alignas(32) RowSums {
  float values[7], count;
};

// Indices are local to the sample.
struct SamplePlan {
  const void* points;
  uint32_t point_count, chunk_count, max_rows, slots;
  bool hashed;  // or else the table has a slot for every cell

  // By point in range. A chunk's entries start at the index of its first point.
  void* keys;
  uint32_t* listed_points;
  uint32_t* listed_rows;  // max_rows for a point that max_voxels dropped
  uint32_t* listed_ranks;
  ChunkTally* chunks;

  uint32_t* slot_rows;  // the table, which the write reuses
  void* row_keys;
  uint32_t* row_counts;  // not capped
  RowSums* row_sums;
  float* widened_sums;
  void* run_totals;
  VoxelTally* tally;
};

struct VoxelPlan {
  Grid grid;
  int key_bits;
  bool wide_keys, avx2;
  int64_t channels;
  uint32_t max_points;
  bool sums_early;  // whether the plan fills row_sums, in place of row_counts and the ranks
  std::vector<SamplePlan> samples;

  VoxelPlan(const mmv_context& context, const mmv_voxelize_args& args)
      : grid(*args.grid),
        key_bits(CellKeys<uint64_t>(grid, false).bits),
        wide_keys(key_bits > 32 || CellKeys<uint64_t>(grid, false).z_shift > 31),
        avx2(simd_for(context) >= MMV_AVX2),
        channels(args.clouds->channels),
        max_points(uint32_t(args.max_points)),
        sums_early(avx2 && !wide_keys && args.feature_kind == MMV_MEAN_POINT && !args.point_slots &&
                   args.clouds->dtype == MMV_FLOAT32 && channels < 8 && max_points <= kRun) {
    Workspace workspace(context);
    for (int64_t sample = 0; sample < args.clouds->samples; ++sample) {
      samples.push_back(lay_out(workspace, cloud_at(*args.clouds, sample), args));
    }
    workspace.require();
  }

 private:
  SamplePlan lay_out(Workspace& workspace, const Cloud& cloud,
                     const mmv_voxelize_args& args) const {
    const int64_t points = cloud.end - cloud.start, rows = std::min(points, args.max_voxels);
    const int64_t key_bytes = wide_keys ? 8 : 4, dtype = args.clouds->dtype;
    const bool means = args.feature_kind == MMV_MEAN_POINT;
    const bool widens = means && (dtype == MMV_FLOAT16 || dtype == MMV_BFLOAT16);
    SamplePlan plan;
    plan.points = cloud.points;
    plan.point_count = uint32_t(points);
    plan.chunk_count = uint32_t(divide_up(points, kChunkPoints));
    plan.max_rows = uint32_t(rows);
    plan.hashed = key_bits > kMaxUnhashedBits || (int64_t(1) << key_bits) > 4 * points;
    // A collision costs a wrong branch, so a table that still fits the cache is made emptier.
    const int64_t hash_slots = std::max(3 * rows, std::min(6 * rows, kCachedSlots)) + 1;
    plan.slots = plan.hashed ? uint32_t(hash_slots) : 1u << key_bits;
    plan.keys = workspace.take<char>(points * key_bytes);
    plan.listed_points = workspace.take<uint32_t>(points);
    // A narrow key is read just before its row is written, so they share memory.
    plan.listed_rows =
        wide_keys ? workspace.take<uint32_t>(points) : static_cast<uint32_t*>(plan.keys);
    // Wide keys are no longer needed when the ranks are written, so they share memory.
    plan.listed_ranks =
        wide_keys ? static_cast<uint32_t*>(plan.keys) : workspace.take<uint32_t>(points);
    plan.chunks = workspace.take<ChunkTally>(plan.chunk_count);
    plan.slot_rows = workspace.take<uint32_t>(plan.slots);
    plan.row_keys = workspace.take<char>((rows + 1) * key_bytes);
    plan.row_counts = workspace.take<uint32_t>(sums_early ? 0 : rows + 1);
    plan.row_sums = workspace.take<RowSums>(sums_early ? rows + 1 : 0);
    plan.widened_sums = workspace.take<float>(widens ? rows * kWidenedChannels : 0);
    plan.run_totals = take_run_totals(workspace, means ? points : 0, args.clouds->channels);
    plan.tally = workspace.take<VoxelTally>(1);
    return plan;
  }
};

}  // namespace cpu
}  // namespace mmvoxel
