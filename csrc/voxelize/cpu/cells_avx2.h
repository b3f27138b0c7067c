// Grid::cell_of for eight float32 points at a time.
#pragma once

#include "runtime/cpu/simd.h"
#include "voxelize/grid.h"

#if MMV_X86
namespace mmvoxel {
namespace cpu {

// Transposes the 4 x 4 matrix in each half of four vectors.
MMV_TARGET_AVX2 inline void transpose_halves(__m256 (&rows)[4]) {
  const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
  const __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
  const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
  const __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
  rows[0] = _mm256_shuffle_ps(low01, low23, 0x44);
  rows[1] = _mm256_shuffle_ps(low01, low23, 0xee);
  rows[2] = _mm256_shuffle_ps(high01, high23, 0x44);
  rows[3] = _mm256_shuffle_ps(high01, high23, 0xee);
}

struct EightCells {
  __m256i axes[3];  // meaningless where not inside
  __m256 inside;
};

struct GridAvx2 {
  __m256 origin[3], size[3], shape[3];

  MMV_TARGET_AVX2 explicit GridAvx2(const Grid& grid) {
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = _mm256_set1_ps(grid.origin[axis]);
      size[axis] = _mm256_set1_ps(grid.size[axis]);
      shape[axis] = _mm256_set1_ps(float(grid.shape[axis]));
    }
  }

  // Reads four values a point, so a ninth point must follow in case there are only three.
  MMV_TARGET_AVX2 EightCells cells_of(const float* points, int64_t channels) const {
    __m256 columns[4];
    for (int i = 0; i < 4; ++i) {
      columns[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(points + i * channels)),
                                        _mm_loadu_ps(points + (i + 4) * channels), 1);
    }
    transpose_halves(columns);
    EightCells cells;
    cells.inside = _mm256_castsi256_ps(_mm256_set1_epi32(-1));
    for (int axis = 0; axis < 3; ++axis) {
      const __m256 position = _mm256_div_ps(_mm256_sub_ps(columns[axis], origin[axis]), size[axis]);
      const __m256 within = _mm256_and_ps(_mm256_cmp_ps(position, _mm256_setzero_ps(), _CMP_GE_OQ),
                                          _mm256_cmp_ps(position, shape[axis], _CMP_LT_OQ));
      cells.inside = _mm256_and_ps(cells.inside, within);
      cells.axes[axis] = _mm256_cvttps_epi32(position);
    }
    return cells;
  }
};

}  // namespace cpu
}  // namespace mmvoxel
#endif
