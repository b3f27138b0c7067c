// Lists the rows of a tile that have an input under each tap.
#pragma once

#include <algorithm>

#include "runtime/cpu/compress_avx2.h"
#include "runtime/portable.h"

namespace mmvoxel {
namespace cpu {

constexpr int64_t kTileRows = 256;

// What a tile reads and writes once its products are done. Fetched a few lines at a time, that
// memory arrives behind them.
struct Upcoming {
  const char *outputs = nullptr, *residual = nullptr;
  int64_t bytes = 0, fetched = 0;

  void fetch() {
    if (fetched >= bytes) return;
    for (int line = 0; line < 2; ++line, fetched += 64) {
      prefetch(outputs + fetched);
      if (residual) prefetch(residual + fetched);
    }
  }
};

// The rows of one tile that one tap connects, of which there is at least one. The last pair
// repeats, so that a kernel needs no bound to fill its registers or to fetch ahead.
template <class W>
struct Pairs {
  static constexpr int kRepeats = 24;
  int count;
  int32_t sources[kTileRows];
  const W* inputs[kTileRows + kRepeats];
  W* outputs[kTileRows + kRepeats];

  void repeat_last() {
    std::fill_n(inputs + count, kRepeats, inputs[count - 1]);
    std::fill_n(outputs + count, kRepeats, outputs[count - 1]);
  }
};

class TapRows {
 public:
  // `entries` is the tile's [rows, taps] part of a table.
  TapRows(const int32_t* entries, int64_t rows, int64_t taps, bool avx2)
      : entries_(entries), rows_(rows), taps_(taps), has_masks_(avx2 && taps >= 8 && taps <= 32) {
    // The passes below read these with a stride, which the hardware prefetcher does not follow.
    for (int64_t entry = 0; entry < rows * taps; entry += 16) prefetch(entries + entry);
#if MMV_X86
    if (has_masks_) find_masks();
#endif
  }

  // Returns how many there are.
  int list(int64_t tap, uint32_t (&present)[kTileRows + 8]) const {
#if MMV_X86
    if (has_masks_) return list_by_masks(tap, present);
#endif
    int count = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      present[count] = uint32_t(row);
      count += entries_[row * taps_ + tap] >= 0;
    }
    return count;
  }

 private:
#if MMV_X86
  MMV_TARGET_AVX2 void find_masks() {
    const int64_t taps = taps_;
    for (int64_t row = 0; row < rows_; ++row) {
      const float* signs = reinterpret_cast<const float*>(entries_ + row * taps);
      uint32_t absent = uint32_t(_mm256_movemask_ps(_mm256_loadu_ps(signs + taps - 8)))
                        << (taps - 8);
      for (int tap = 0; tap + 8 < taps; tap += 8) {
        absent |= uint32_t(_mm256_movemask_ps(_mm256_loadu_ps(signs + tap))) << tap;
      }
      masks_[row] = ~absent;
    }
    std::fill(masks_ + rows_, masks_ + kTileRows, 0);
  }

  MMV_TARGET_AVX2 int list_by_masks(int64_t tap, uint32_t* present) const {
    const __m256i to_sign = _mm256_set1_epi32(31 - int(tap));
    int count = 0;
    for (int row = 0, rows = int(rows_); row < rows; row += 8) {
      const ChosenLanes lanes(_mm256_sllv_epi32(load_lanes(masks_ + row), to_sign));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(present + count),
                          _mm256_add_epi32(lanes.positions, _mm256_set1_epi32(row)));
      count += lanes.count;
    }
    return count;
  }
#endif

  const int32_t* entries_;
  int64_t rows_, taps_;
  bool has_masks_;
  uint32_t masks_[kTileRows];  // a bit for each tap
};

}  // namespace cpu
}  // namespace mmvoxel
