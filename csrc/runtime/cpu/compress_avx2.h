// Keeping some of eight lanes without a branch.
#pragma once

#include "runtime/cpu/simd.h"

#if MMV_X86
namespace mmvoxel {
namespace cpu {

// For each 8-bit mask, the positions of its set bits, a byte each.
struct SetBitPositions {
  uint64_t of[256] = {};

  constexpr SetBitPositions() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int bit = 7; bit >= 0; --bit) {
        if (mask >> bit & 1) of[mask] = of[mask] << 8 | bit;
      }
    }
  }
};

MMV_TARGET_AVX2 inline __m256i load_lanes(const uint32_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

struct ChosenLanes {
  __m256i positions;
  int count;

  MMV_TARGET_AVX2 explicit ChosenLanes(__m256i chosen) {
    static constexpr SetBitPositions kSetBits;
    const int mask = _mm256_movemask_ps(_mm256_castsi256_ps(chosen));
    positions = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kSetBits.of[mask]));
    count = __builtin_popcount(mask);
  }

  // Writes eight values, of which the first `count` are the chosen ones.
  MMV_TARGET_AVX2 void append(__m256i values, uint32_t* end) const {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(end),
                        _mm256_permutevar8x32_epi32(values, positions));
  }
};

}  // namespace cpu
}  // namespace mmvoxel
#endif
