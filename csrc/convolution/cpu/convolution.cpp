// Sparse convolution that multiplies rows where they lie, with no gathered copy.
#include <cmath>

#include "backends.h"
#include "runtime/cpu/simd.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/workspace.h"

#define MMV_UNROLL _Pragma("GCC unroll 8")

namespace mmvoxel {
namespace cpu {
namespace {

constexpr int64_t kTileRows = 256;
constexpr int64_t kMostSlices = 16;

// The rows of one tile that one tap connects.
struct Pairs {
  const float* inputs[kTileRows];
  float* outputs[kTileRows];
  int count;
};

struct Sizes {
  int64_t in_channels, out_channels;
};

namespace portable {
#define MMV_TARGET
constexpr int kWidth = 4, kMostVectors = 2;
struct Vector {
  float lanes[kWidth];
};
inline Vector load(const float* from) { return {{from[0], from[1], from[2], from[3]}}; }
inline void save(float* to, Vector value) { memcpy(to, &value, sizeof value); }
inline Vector repeat(float value) { return {{value, value, value, value}}; }
inline Vector multiply_add(Vector a, Vector b, Vector c) {
  for (int i = 0; i < kWidth; ++i) c.lanes[i] = std::fma(a.lanes[i], b.lanes[i], c.lanes[i]);
  return c;
}
#include "convolution/cpu/convolution_tiles.inc"
#undef MMV_TARGET
}  // namespace portable

#if MMV_X86
namespace avx2 {
#define MMV_TARGET MMV_TARGET_AVX2
constexpr int kWidth = 8, kMostVectors = 2;
using Vector = __m256;
MMV_TARGET inline Vector load(const float* from) { return _mm256_loadu_ps(from); }
MMV_TARGET inline void save(float* to, Vector value) { _mm256_storeu_ps(to, value); }
MMV_TARGET inline Vector repeat(float value) { return _mm256_set1_ps(value); }
MMV_TARGET inline Vector multiply_add(Vector a, Vector b, Vector c) {
  return _mm256_fmadd_ps(a, b, c);
}
#include "convolution/cpu/convolution_tiles.inc"
#undef MMV_TARGET
}  // namespace avx2

namespace avx512 {
#define MMV_TARGET MMV_TARGET_AVX512
constexpr int kWidth = 16, kMostVectors = 4;
using Vector = __m512;
MMV_TARGET inline Vector load(const float* from) { return _mm512_loadu_ps(from); }
MMV_TARGET inline void save(float* to, Vector value) { _mm512_storeu_ps(to, value); }
MMV_TARGET inline Vector repeat(float value) { return _mm512_set1_ps(value); }
MMV_TARGET inline Vector multiply_add(Vector a, Vector b, Vector c) {
  return _mm512_fmadd_ps(a, b, c);
}
#include "convolution/cpu/convolution_tiles.inc"
#undef MMV_TARGET
}  // namespace avx512
#endif

template <bool kGradient>
void run_tile(int simd, const mmv_convolution_args& args, int64_t tile, float* weights) {
  auto* run_panels = portable::run_panels<kGradient>;
#if MMV_X86
  if (simd == MMV_AVX2) run_panels = avx2::run_panels<kGradient>;
  if (simd == MMV_AVX512) run_panels = avx512::run_panels<kGradient>;
#endif
  const Sizes sizes{args.in_channels, args.out_channels};
  const int64_t from = tile * kTileRows, to = std::min(args.rows, from + kTileRows);
  for (int64_t tap = 0; tap < args.taps; ++tap) {
    Pairs pairs;
    int count = 0;
    for (int64_t row = from; row < to; ++row) {
      const int32_t input = args.table[row * args.taps + tap];
      pairs.inputs[count] = args.inputs + std::max(input, 0) * sizes.in_channels;
      pairs.outputs[count] = args.outputs + row * sizes.out_channels;
      count += input >= 0;
    }
    pairs.count = count;
    if (count) run_panels(pairs, sizes, weights + tap * sizes.in_channels * sizes.out_channels, 0);
  }
}

}  // namespace

void convolve(mmv_context& context, mmv_convolution_args& args) {
  const int simd = simd_for(context);
  parallel_for(context.threads, divide_up(args.rows, kTileRows), [&](int64_t tile) {
    const int64_t from = tile * kTileRows, rows = std::min(kTileRows, args.rows - from);
    std::fill_n(args.outputs + from * args.out_channels, rows * args.out_channels, 0.0f);
    run_tile<false>(simd, args, tile, args.weights);
  });
}

// The slices follow from the rows alone, so the sums do not depend on the thread count.
void weight_gradient(mmv_context& context, mmv_convolution_args& args) {
  const int64_t tiles = divide_up(args.rows, kTileRows);
  const int64_t slices = std::min(kMostSlices, 2 * divide_up(tiles, 16));
  const int64_t tap_size = args.in_channels * args.out_channels, size = args.taps * tap_size;
  Workspace workspace(context);
  float* slice_totals = workspace.take<float>(slices * size);
  workspace.require();
  const int simd = simd_for(context);
  parallel_for(context.threads, slices, [&](int64_t slice) {
    std::fill_n(slice_totals + slice * size, size, 0.0f);
    for (int64_t tile = tiles * slice / slices; tile < tiles * (slice + 1) / slices; ++tile) {
      run_tile<true>(simd, args, tile, slice_totals + slice * size);
    }
  });
  parallel_for(context.threads, args.taps, [&](int64_t tap) {
    float* totals = args.weights + tap * tap_size;
    std::fill_n(totals, tap_size, 0.0f);
    for (int64_t slice = 0; slice < slices; ++slice) {
      const float* part = slice_totals + slice * size + tap * tap_size;
      for (int64_t i = 0; i < tap_size; ++i) totals[i] += part[i];
    }
  });
}

}  // namespace cpu
}  // namespace mmvoxel
