// Streams the kept points of a range of rows, in input order. A thread owns its rows, so it needs
// no atomics, and it reads the cloud front to back, which is far cheaper than voxel by voxel.
#pragma once

#include "voxelize/cpu/voxel_plan.h"

namespace mmvoxel {
namespace cpu {

struct Members {
  uint32_t rows[kChunkPoints + 8], points[kChunkPoints + 8], ranks[kChunkPoints + 8];
  uint32_t size;
};

struct RowRange {
  const SamplePlan* plan;
  uint32_t from, to;
  uint32_t max_points;
  bool avx2;
  int32_t* counts;  // the sample's output

  // Calls visit(members) for each chunk, and leaves the counts final.
  template <class Visit>
  void stream(const Visit& visit) const {
    std::fill(counts + from, counts + to, 0);
    Members members;
    for (uint32_t chunk = 0; chunk < plan->chunk_count; ++chunk) {
      if (plan->chunks[chunk].rows_so_far <= from) continue;
      const uint32_t first = chunk * kChunkPoints;
      select(plan->listed_rows + first, plan->listed_points + first, plan->chunks[chunk].listed,
             members);
      rank(members);
      visit(members);
    }
    for (uint32_t row = from; row < to; ++row)
      counts[row] = lesser<uint32_t>(counts[row], max_points);
  }

 private:
  void select(const uint32_t* rows, const uint32_t* points, uint32_t count,
              Members& members) const {
    uint32_t i = 0;
    members.size = 0;
#if MMV_X86
    if (avx2) i = select_avx2(rows, points, count, members);
#endif
    uint32_t size = members.size;
    for (const uint32_t low = from, span = to - from; i < count; ++i) {
      members.rows[size] = rows[i];
      members.points[size] = points[i];
      size += rows[i] - low < span;
    }
    members.size = size;
  }

#if MMV_X86
  MMV_TARGET_AVX2 uint32_t select_avx2(const uint32_t* rows, const uint32_t* points, uint32_t count,
                                       Members& members) const {
    const __m256i low = _mm256_set1_epi32(from), high = _mm256_set1_epi32(to);
    uint32_t i = 0, size = 0;
    for (; i + 8 <= count; i += 8) {
      const __m256i row = load_lanes(rows + i);
      const ChosenLanes owned(
          _mm256_andnot_si256(_mm256_cmpgt_epi32(low, row), _mm256_cmpgt_epi32(high, row)));
      owned.append(row, members.rows + size);
      owned.append(load_lanes(points + i), members.points + size);
      size += owned.count;
    }
    members.size = size;
    return i;
  }

  MMV_TARGET_AVX2 uint32_t keep_avx2(Members& members, uint32_t& result) const {
    const __m256i limit = _mm256_set1_epi32(max_points);
    uint32_t i = 0, kept = 0;
    for (const uint32_t size = members.size; i + 8 <= size; i += 8) {
      const __m256i rank = load_lanes(members.ranks + i);
      const ChosenLanes lanes(_mm256_cmpgt_epi32(limit, rank));
      lanes.append(load_lanes(members.rows + i), members.rows + kept);
      lanes.append(load_lanes(members.points + i), members.points + kept);
      lanes.append(rank, members.ranks + kept);
      kept += lanes.count;
    }
    result = kept;
    return i;
  }
#endif

  void rank(Members& members) const {
    int32_t* const tallies = counts;
    const uint32_t size = members.size, limit = max_points;
    for (uint32_t i = 0; i < size; ++i) members.ranks[i] = tallies[members.rows[i]]++;
    uint32_t i = 0, kept = 0;
#if MMV_X86
    if (avx2) i = keep_avx2(members, kept);
#endif
    for (; i < size; ++i) {
      const uint32_t rank = members.ranks[i];
      members.rows[kept] = members.rows[i];
      members.points[kept] = members.points[i];
      members.ranks[kept] = rank;
      kept += rank < limit;
    }
    members.size = kept;
  }
};

}  // namespace cpu
}  // namespace mmvoxel
