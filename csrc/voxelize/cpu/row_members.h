// Streams the kept points of a range of rows, in input order. A thread owns its rows, so it needs
// no atomics, and it reads the cloud front to back, which is far cheaper than voxel by voxel.
#pragma once

#include "voxelize/cpu/ranks.h"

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

  void write_counts() const {
    const RowRange own = *this;  // a copy cannot alias the counts
    const uint32_t* const uncapped = plan->row_counts;
    for (size_t row = own.from; row < own.to; ++row)
      own.counts[row] = lesser(uncapped[row], own.max_points);
  }

  // Writes the counts, and calls visit(members) for each chunk.
  template <class Visit>
  void stream(const Visit& visit) const {
    write_counts();
    Members members;
    for (uint32_t chunk = 0; chunk < plan->chunk_count; ++chunk) {
      if (plan->chunks[chunk].rows_so_far <= from) continue;
      select(ChunkPoints(*plan, chunk), plan->chunks[chunk].kept, members);
      visit(members);
    }
  }

 private:
  void select(const ChunkPoints list, uint32_t count, Members& members) const {
    uint32_t i = 0;
    members.size = 0;
#if MMV_X86
    if (avx2) i = select_avx2(list, count, members);
#endif
    uint32_t size = members.size;
    for (const uint32_t low = from, span = to - from; i < count; ++i) {
      members.rows[size] = list.rows[i];
      members.points[size] = list.points[i];
      members.ranks[size] = list.ranks[i];
      size += list.rows[i] - low < span;
    }
    members.size = size;
  }

#if MMV_X86
  MMV_TARGET_AVX2 uint32_t select_avx2(const ChunkPoints list, uint32_t count,
                                       Members& members) const {
    const __m256i low = _mm256_set1_epi32(from), high = _mm256_set1_epi32(to);
    uint32_t i = 0, size = 0;
    for (; i + 8 <= count; i += 8) {
      const __m256i row = load_lanes(list.rows + i);
      const ChosenLanes owned(
          _mm256_andnot_si256(_mm256_cmpgt_epi32(low, row), _mm256_cmpgt_epi32(high, row)));
      owned.append(row, members.rows + size);
      owned.append(load_lanes(list.points + i), members.points + size);
      owned.append(load_lanes(list.ranks + i), members.ranks + size);
      size += owned.count;
    }
    members.size = size;
    return i;
  }
#endif
};

}  // namespace cpu
}  // namespace mmvoxel
