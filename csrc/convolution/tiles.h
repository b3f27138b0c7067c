// How a block's share of a product is cut among its four warps, and which kernels exist.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/mma.h"

namespace mmvoxel {

constexpr int kTileThreads = 128;
constexpr int kStageChunks = 4;  // a stage is 64 bytes deep along the summed axis

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// Copies are not asynchronous, so more stages would only take memory, which holds two wide tiles.
constexpr int kMaxStages = 2, kWideBlocks = 2;
#else
constexpr int kMaxStages = 4, kWideBlocks = 3;
#endif

// Three blocks must fit the 100 KiB of a consumer multiprocessor, where each also costs 1 KiB.
constexpr int stages_that_fit(int stage_bytes, int other_bytes) {
  return std::min(kMaxStages, ((100 << 10) / 3 / 128 * 128 - 1024 - other_bytes) / stage_bytes);
}

// A warp has 32 rows: two fragments of 16, by kFragments of 8 columns.
template <int kTileRows, int kTileColumns>
struct Tile {
  static constexpr int kRows = kTileRows, kColumns = kTileColumns;
  static constexpr int kRowWarps = kRows / 32;
  static constexpr int kWarpColumns = kColumns * kRowWarps / (kTileThreads / kWarpThreads);
  static constexpr int kFragments = kWarpColumns / 8;
  static constexpr int kResidentBlocks = kFragments > 4 ? kWideBlocks : 4;

  static MMV_DEVICE int warp_row(int thread) { return thread / kWarpThreads % kRowWarps * 32; }
  static MMV_DEVICE int warp_column(int thread) {
    return thread / kWarpThreads / kRowWarps * kWarpColumns;
  }

  static int64_t count(int64_t rows, int64_t columns) {
    return divide_up(rows, kRows) * divide_up(columns, kColumns);
  }
};

using NarrowestTile = Tile<128, 16>;
using NarrowTile = Tile<128, 32>;
using SquareTile = Tile<64, 64>;
using WideTile = Tile<64, 128>;

// Even with kTensorCores, a GPU without tensor cores uses plain multiply-adds.
template <class T, bool kUseTensorCores, class TileShape>
struct Variant : TileShape {
  using Element = T;
  static constexpr bool kTensorCores = kUseTensorCores;
  static constexpr int kChunkElements = 16 / sizeof(T);
};

template <class T, bool kTensorCores, class Body>
void with_tile(int64_t columns, bool may_be_wide, const Body& body) {
  if (columns <= 16) return body(Variant<T, kTensorCores, NarrowestTile>{});
  if (columns <= 32) return body(Variant<T, kTensorCores, NarrowTile>{});
  if (columns <= 64 || !may_be_wide) return body(Variant<T, kTensorCores, SquareTile>{});
  body(Variant<T, kTensorCores, WideTile>{});
}

// Calls body with the Variant for these arguments. float64 is for checking, and has one tile.
template <class Body>
void with_variant(const mmv_convolution_args& args, bool may_be_wide, const Body& body) {
  const int64_t columns = args.out_channels;
  if (args.dtype == MMV_FLOAT16) return with_tile<Half, true>(columns, may_be_wide, body);
  if (args.dtype == MMV_BFLOAT16) return with_tile<BFloat16, true>(columns, may_be_wide, body);
  if (args.dtype == MMV_FLOAT64) return body(Variant<double, false, Tile<64, 32>>{});
  if (args.allow_tf32) return with_tile<float, true>(columns, may_be_wide, body);
  with_tile<float, false>(columns, may_be_wide, body);
}

MMV_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
MMV_DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

template <class T>
MMV_DEVICE void round_factors(uint32_t (&words)[4]) {
  if constexpr (std::is_same<T, float>::value) {
    MMV_UNROLL for (int i = 0; i < 4; ++i) words[i] = round_to_tf32(words[i]);
  }
}

// One step of a warp's product on tensor cores. The loaders fill the words of 16 rows of A, and of
// 16 columns of B, from an offset within the warp's share.
template <class T, bool kRoundsB, int kFragments, class LoadA, class LoadB>
MMV_DEVICE void multiply_fragments(float (&totals)[2][kFragments][4], const LoadA& load_a,
                                   const LoadB& load_b) {
  uint32_t a[2][4], b[4];
  MMV_UNROLL for (int m = 0; m < 2; ++m) {
    load_a(a[m], 16 * m);
    round_factors<T>(a[m]);
  }
  MMV_UNROLL for (int n = 0; n < kFragments; n += 2) {
    load_b(b, 8 * n);
    if (kRoundsB) round_factors<T>(b);
    MMV_UNROLL for (int m = 0; m < 2; ++m) {
      mma(T{}, totals[m][n], a[m], b[0], b[1]);
      mma(T{}, totals[m][n + 1], a[m], b[2], b[3]);
    }
  }
}

}  // namespace mmvoxel
