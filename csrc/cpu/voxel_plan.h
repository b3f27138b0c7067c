// What voxelize_plan leaves in the workspace for voxelize_write.
#pragma once

#include <vector>

#include "cpu/chunks.h"
#include "kernels/batch.h"
#include "kernels/grid.h"

namespace mmvoxel {
namespace cpu {

constexpr int64_t kChunkPoints = 4096;
constexpr int64_t kKeysAhead = 24;  // how far ahead of its key a hash slot is fetched

struct Member {
  uint32_t point, row;
};

// Indices are local to the sample.
struct SamplePlan {
  const void* points;
  uint32_t point_count, most_rows, slots;

  // By point in range. A chunk's entries start at the index of its first point.
  uint32_t* listed_counts;  // by chunk
  void* keys;
  uint32_t* listed_points;
  uint32_t* listed_rows;  // most_rows for a point that max_voxels dropped
  uint32_t* listed_ranks;

  uint32_t* slot_rows;  // the hash table
  void* row_keys;
  uint32_t* begin;  // by row: its points while planning, then where its members start
  Member* members;
  VoxelTally* tally;
};

struct VoxelPlan {
  Grid grid;
  bool wide_keys;
  std::vector<SamplePlan> samples;
  std::vector<Chunk> chunks;

  VoxelPlan(Workspace workspace, const mmv_voxelize_args& args) : grid(*args.grid) {
    wide_keys = uint64_t(grid.shape[0]) * grid.shape[1] * grid.shape[2] > kNone;
    for (int64_t sample = 0; sample < args.clouds->samples; ++sample) {
      samples.push_back(lay_out(workspace, cloud_at(*args.clouds, sample), args.max_voxels));
    }
    workspace.require();
    chunks = cut_into_chunks(samples.size(), kChunkPoints,
                             [&](int64_t sample) { return samples[sample].point_count; });
  }

 private:
  SamplePlan lay_out(Workspace& workspace, const Cloud& cloud, int64_t max_voxels) const {
    const int64_t points = cloud.end - cloud.start, rows = std::min(points, max_voxels);
    const int64_t key_bytes = wide_keys ? 8 : 4;
    SamplePlan plan;
    plan.points = cloud.points;
    plan.point_count = uint32_t(points);
    plan.most_rows = uint32_t(rows);
    plan.slots = uint32_t(std::min<int64_t>(4 * rows + 1, kNone));
    plan.listed_counts = workspace.take<uint32_t>(divide_up(points, kChunkPoints));
    plan.keys = workspace.take<char>(points * key_bytes);
    plan.listed_points = workspace.take<uint32_t>(points);
    // A narrow key is read just before its row is written, so they share memory.
    plan.listed_rows =
        wide_keys ? workspace.take<uint32_t>(points) : static_cast<uint32_t*>(plan.keys);
    plan.listed_ranks = workspace.take<uint32_t>(points);
    plan.slot_rows = workspace.take<uint32_t>(plan.slots);
    plan.row_keys = workspace.take<char>((rows + 1) * key_bytes);
    plan.begin = workspace.take<uint32_t>(rows + 2);
    plan.members = workspace.take<Member>(points);
    plan.tally = workspace.take<VoxelTally>(1);
    return plan;
  }
};

}  // namespace cpu
}  // namespace mmvoxel
