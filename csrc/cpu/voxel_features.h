// The features of a block of rows. The loops run over members and not rows, because the number
// of members in a row cannot be predicted.
#pragma once

#include "cpu/simd.h"
#include "cpu/voxel_plan.h"
#include "kernels/segments.h"

namespace mmvoxel {
namespace cpu {

constexpr uint32_t kBlockRows = 128;  // a block of voxels stays in the first-level cache

template <class T>
struct RowBlock {
  const T* points;
  int64_t channels;
  const Member* members;
  const uint32_t* begin;
  uint32_t from, to;     // rows
  uint32_t last_member;  // of the sample

  const T* point_at(uint32_t position) const { return points + members[position].point * channels; }
  void fetch_ahead(uint32_t position) const {
    prefetch(point_at(lesser(position + 16, last_member)));
  }
};

template <int kChannels, class T>
void copy_members(const RowBlock<T> block, int64_t max_points, T* voxels) {
  const int64_t channels = kChannels ? kChannels : block.channels;
  for (uint32_t at = block.begin[block.from], end = block.begin[block.to]; at < end; ++at) {
    block.fetch_ahead(at);
    const uint32_t row = block.members[at].row;
    memcpy(voxels + (row * max_points + at - block.begin[row]) * channels, block.point_at(at),
           channels * sizeof(T));
  }
}

template <class T>
void write_member_points(const RowBlock<T>& block, int64_t max_points, T* voxels) {
  const int64_t row_size = max_points * block.channels;
  memset(voxels + block.from * row_size, 0, (block.to - block.from) * row_size * sizeof(T));
  switch (block.channels) {
    case 3:
      return copy_members<3>(block, max_points, voxels);
    case 4:
      return copy_members<4>(block, max_points, voxels);
    case 5:
      return copy_members<5>(block, max_points, voxels);
    case 6:
      return copy_members<6>(block, max_points, voxels);
    default:
      return copy_members<0>(block, max_points, voxels);
  }
}

// Sums in the order of kernels/segments.h.
template <class T>
void write_means(const RowBlock<T> block, T* means) {
  constexpr int kLanes = 16;
  for (uint32_t row = block.from; row < block.to; ++row) {
    const uint32_t begin = block.begin[row], end = block.begin[row + 1];
    for (int64_t channel = 0; channel < block.channels; channel += kLanes) {
      const int lanes = lesser<int64_t>(kLanes, block.channels - channel);
      Wide<T> totals[kLanes] = {};
      for (uint32_t from = begin; from < end; from += kRun) {
        Wide<T> run[kLanes] = {};
        for (uint32_t at = from; at < lesser(from + kRun, end); ++at) {
          block.fetch_ahead(at);
          const T* values = block.point_at(at) + channel;
          for (int lane = 0; lane < lanes; ++lane) run[lane] += widen(values[lane]);
        }
        for (int lane = 0; lane < kLanes; ++lane) totals[lane] += run[lane];
      }
      T* to = means + row * block.channels + channel;
      for (int lane = 0; lane < lanes; ++lane) store(to[lane], totals[lane] / (end - begin));
    }
  }
}

template <class T>
void write_means_avx2(const RowBlock<T>& block, T* means) {
  write_means(block, means);
}

#if MMV_X86
MMV_TARGET_AVX2 inline void write_means_avx2(const RowBlock<float> block, float* means) {
  for (int64_t channel = 0; channel < block.channels; channel += 8) {
    const __m256i lanes = _mm256_cmpgt_epi32(_mm256_set1_epi32(int(block.channels - channel)),
                                             _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    __m256 runs[kBlockRows], earlier_runs[kBlockRows], run = _mm256_setzero_ps();
    for (uint32_t at = block.begin[block.from], end = block.begin[block.to]; at < end; ++at) {
      block.fetch_ahead(at);
      const uint32_t row = block.members[at].row, rank = at - block.begin[row];
      // One test, not two: half of all members have rank 0.
      if (__builtin_expect((rank + (rank == 0)) % kRun == 0, 0)) {
        __m256& earlier = earlier_runs[row - block.from];
        earlier = rank == kRun ? run : _mm256_add_ps(earlier, run);
      }
      const __m256i continues = _mm256_set1_epi32(-int(rank % kRun != 0));
      run = _mm256_add_ps(_mm256_and_ps(run, _mm256_castsi256_ps(continues)),
                          _mm256_maskload_ps(block.point_at(at) + channel, lanes));
      runs[row - block.from] = run;
    }
    for (uint32_t row = block.from; row < block.to; ++row) {
      const uint32_t count = block.begin[row + 1] - block.begin[row];
      __m256 total = runs[row - block.from];
      if (count > kRun) total = _mm256_add_ps(earlier_runs[row - block.from], total);
      _mm256_maskstore_ps(means + row * block.channels + channel, lanes,
                          _mm256_div_ps(total, _mm256_set1_ps(float(count))));
    }
  }
}
#endif

}  // namespace cpu
}  // namespace mmvoxel
