// The pass that follows the assignment of rows, chunk by chunk, on another thread if there is one.
// It ranks each point within its voxel, or for the usual means, adds it up at once.
#pragma once

#include "voxelize/cpu/voxel_plan.h"

namespace mmvoxel {
namespace cpu {

struct ChunkPoints {
  uint32_t *rows, *points, *ranks;
  uint32_t size;

  ChunkPoints(const SamplePlan& plan, uint32_t chunk)
      : rows(plan.listed_rows + chunk * kChunkPoints),
        points(plan.listed_points + chunk * kChunkPoints),
        ranks(plan.listed_ranks + chunk * kChunkPoints),
        size(plan.chunks[chunk].listed) {}
};

#if MMV_X86
MMV_TARGET_AVX2 inline uint32_t keep_ranks_avx2(const ChunkPoints list, uint32_t max_points,
                                                uint32_t& result) {
  const __m256i limit = _mm256_set1_epi32(max_points);
  uint32_t i = 0, kept = 0;
  for (; i + 8 <= list.size; i += 8) {
    const __m256i rank = load_lanes(list.ranks + i);
    const ChosenLanes lanes(_mm256_cmpgt_epi32(limit, rank));
    lanes.append(load_lanes(list.rows + i), list.rows + kept);
    lanes.append(load_lanes(list.points + i), list.points + kept);
    lanes.append(rank, list.ranks + kept);
    kept += lanes.count;
  }
  result = kept;
  return i;
}

// A row's sums and its count are one vector, so a point costs one addition and no branch.
MMV_TARGET_AVX2 inline void sum_points_avx2(const SamplePlan& plan, const ChunkPoints list,
                                            int64_t channels, uint32_t max_points) {
  constexpr uint32_t kAhead = 24;
  const float* points = static_cast<const float*>(plan.points);
  RowSums* const sums = plan.row_sums;
  const __m256 one = _mm256_set1_ps(1), limit = _mm256_set1_ps(float(max_points));
  const __m256 is_channel = _mm256_cmp_ps(_mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7),
                                          _mm256_set1_ps(float(channels)), _CMP_LT_OQ);
  const int64_t last_whole = plan.point_count * channels - 8;
  for (uint32_t i = 0; i < list.size; ++i) {
    prefetch(sums + list.rows[lesser(i + kAhead, list.size - 1)]);
    const int64_t at = list.points[i] * channels;
    __m256 point;
    if (__builtin_expect(at <= last_whole, 1)) {
      point = _mm256_loadu_ps(points + at);
    } else {
      point = _mm256_maskload_ps(points + at, _mm256_castps_si256(is_channel));
    }
    float* row = sums[list.rows[i]].values;
    const __m256 has_room =
        _mm256_cmp_ps(_mm256_broadcast_ss(&sums[list.rows[i]].count), limit, _CMP_LT_OQ);
    point = _mm256_and_ps(_mm256_blendv_ps(one, point, is_channel), has_room);
    _mm256_store_ps(row, _mm256_add_ps(_mm256_load_ps(row), point));
  }
}
#endif

// Leaves in the list only the points that their voxels keep, and returns how many.
inline uint32_t rank_points(const SamplePlan& plan, const ChunkPoints list, uint32_t max_points,
                            bool avx2) {
  uint32_t* const counts = plan.row_counts;
  for (uint32_t i = 0; i < list.size; ++i) list.ranks[i] = counts[list.rows[i]]++;
  uint32_t i = 0, kept = 0;
#if MMV_X86
  if (avx2) i = keep_ranks_avx2(list, max_points, kept);
#endif
  for (; i < list.size; ++i) {
    const uint32_t rank = list.ranks[i];
    list.rows[kept] = list.rows[i];
    list.points[kept] = list.points[i];
    list.ranks[kept] = rank;
    kept += rank < max_points;
  }
  return kept;
}

inline void follow_chunk(const VoxelPlan& batch, const SamplePlan& plan, uint32_t chunk) {
  // One row more, for the points that max_voxels dropped.
  const uint32_t cleared = chunk ? plan.chunks[chunk - 1].rows_so_far + 1 : 0;
  const uint32_t new_rows = plan.chunks[chunk].rows_so_far + 1 - cleared;
  const ChunkPoints list(plan, chunk);
#if MMV_X86
  if (batch.sums_early) {
    std::fill_n(plan.row_sums + cleared, new_rows, RowSums{});
    return sum_points_avx2(plan, list, batch.channels, batch.max_points);
  }
#endif
  std::fill_n(plan.row_counts + cleared, new_rows, 0);
  // So that row keeps none of them.
  if (plan.chunks[chunk].rows_so_far == plan.max_rows)
    plan.row_counts[plan.max_rows] = batch.max_points;
  plan.chunks[chunk].kept = rank_points(plan, list, batch.max_points, batch.avx2);
}

}  // namespace cpu
}  // namespace mmvoxel
