#include "backends.h"
#include "runtime/cpu/thread_pool.h"
#include "voxelize/cpu/cells_avx2.h"
#include "voxelize/cpu/chunks.h"

namespace mmvoxel {
namespace cpu {
namespace {

constexpr int64_t kChunkPoints = 8192;

// Returns how many points it did. It stores four values a row, and leaves at least one point so
// that the spill from a row of three stays within the chunk.
template <class T>
int64_t write_cells_avx2(const Grid&, const T*, int64_t, int64_t, int32_t, int, int32_t*) {
  return 0;
}

#if MMV_X86
MMV_TARGET_AVX2 int64_t write_cells_avx2(const Grid& grid, const float* points, int64_t count,
                                         int64_t channels, int32_t sample, int columns,
                                         int32_t* coors) {
  const GridAvx2 wide_grid(grid);
  const __m256 none = _mm256_castsi256_ps(_mm256_set1_epi32(-1));
  const __m256 samples = _mm256_castsi256_ps(_mm256_set1_epi32(sample));
  const bool zyx = grid.zyx;
  int64_t i = 0;
  for (; i + 8 < count; i += 8) {
    for (int64_t line = 0; line < 8 * channels; line += 16)
      prefetch(points + (i + 64) * channels + line);
    const EightCells cells = wide_grid.cells_of(points + i * channels, channels);
    const __m256 outside = _mm256_xor_ps(cells.inside, none);
    const __m256 x = _mm256_or_ps(_mm256_castsi256_ps(cells.axes[0]), outside);
    const __m256 y = _mm256_or_ps(_mm256_castsi256_ps(cells.axes[1]), outside);
    const __m256 z = _mm256_or_ps(_mm256_castsi256_ps(cells.axes[2]), outside);
    const __m256 first = zyx ? z : x, last = zyx ? x : z;
    const bool indexed = columns == 4;
    __m256 rows[4] = {indexed ? samples : first, indexed ? first : y, indexed ? y : last, last};
    transpose_halves(rows);
    float* to = reinterpret_cast<float*>(coors + i * columns);
    for (int k = 0; k < 4; ++k) _mm_storeu_ps(to + k * columns, _mm256_castps256_ps128(rows[k]));
    for (int k = 0; k < 4; ++k) {
      _mm_storeu_ps(to + (k + 4) * columns, _mm256_extractf128_ps(rows[k], 1));
    }
  }
  return i;
}
#endif

}  // namespace

void dynamic_voxelize(mmv_context& context, mmv_dynamic_voxelize_args& args) {
  const mmv_clouds& clouds = *args.clouds;
  const Grid grid(*args.grid);
  const bool avx2 = simd_for(context) >= MMV_AVX2;
  const auto chunks = cut_into_chunks(clouds.samples, kChunkPoints, [&](int64_t sample) {
    return clouds.starts[sample + 1] - clouds.starts[sample];
  });
  with_dtype(clouds.dtype, [&](auto element) {
    parallel_for(context, chunks.size(), [&](int64_t task) {
      const Chunk chunk = chunks[task];
      const int64_t channels = clouds.channels, count = chunk.to - chunk.from;
      const int columns = int(clouds.coor_columns);
      const int32_t sample = int32_t(chunk.sample);
      const auto* points =
          static_cast<const decltype(element)*>(clouds.points[sample]) + chunk.from * channels;
      int32_t* coors = args.coors + (clouds.starts[sample] + chunk.from) * columns;
      int64_t i = 0;
      if (avx2) i = write_cells_avx2(grid, points, count, channels, sample, columns, coors);
      for (; i < count; ++i) {
        grid.write_coors(coors + i * columns, columns, sample, grid.cell_of(points + i * channels));
      }
    });
  });
}

}  // namespace cpu
}  // namespace mmvoxel
