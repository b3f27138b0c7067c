// Lists the points that lie in the grid, each with a key that is both its cell and its hash.
#pragma once

#include "cpu/cells_avx2.h"

namespace mmvoxel {
namespace cpu {

constexpr uint32_t kFirstMultiplier = 0x9e3779b1, kSecondMultiplier = 0x85ebca77;

// Bijections, so equal keys mean equal cells.
inline void set_key(uint64_t& key, uint64_t cell) { key = scramble(cell); }
inline void set_key(uint32_t& key, uint64_t cell) {
  key = uint32_t(cell) * kFirstMultiplier;
  key = (key ^ key >> 15) * kSecondMultiplier;
}

template <class Key>
struct KeyList {
  Key* keys;
  uint32_t* points;
  uint32_t size;
};

// Returns the first point that it left undone.
template <class T, class Key>
uint32_t list_keys_avx2(const Grid&, const T*, int64_t, uint32_t from, uint32_t, KeyList<Key>&) {
  return from;
}

#if MMV_X86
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

MMV_TARGET_AVX2 inline uint32_t list_keys_avx2(const Grid& grid, const float* points,
                                               int64_t channels, uint32_t from, uint32_t to,
                                               KeyList<uint32_t>& result) {
  static constexpr SetBitPositions kSetBits;
  const GridAvx2 wide_grid(grid);
  const __m256i width = _mm256_set1_epi32(grid.shape[0]), height = _mm256_set1_epi32(grid.shape[1]);
  KeyList<uint32_t> list = result;
  for (; from + 8 < to; from += 8) {
    const EightCells cells = wide_grid.cells_of(points + from * channels, channels);
    __m256i keys = _mm256_add_epi32(_mm256_mullo_epi32(cells.axes[2], height), cells.axes[1]);
    keys = _mm256_add_epi32(_mm256_mullo_epi32(keys, width), cells.axes[0]);
    keys = _mm256_mullo_epi32(keys, _mm256_set1_epi32(kFirstMultiplier));
    keys = _mm256_xor_si256(keys, _mm256_srli_epi32(keys, 15));
    keys = _mm256_mullo_epi32(keys, _mm256_set1_epi32(kSecondMultiplier));
    const int inside = _mm256_movemask_ps(cells.inside);
    const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kSetBits.of[inside]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(list.keys + list.size),
                        _mm256_permutevar8x32_epi32(keys, lanes));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(list.points + list.size),
                        _mm256_add_epi32(lanes, _mm256_set1_epi32(from)));
    list.size += __builtin_popcount(inside);
  }
  result = list;
  return from;
}
#endif

// The list needs room for to - from entries. Returns how many it got.
template <class T, class Key>
uint32_t list_keys(const Grid grid, const T* points, int64_t channels, uint32_t from, uint32_t to,
                   bool avx2, KeyList<Key> list) {
  if (avx2) from = list_keys_avx2(grid, points, channels, from, to, list);
  for (; from < to; ++from) {
    const Cell cell = grid.cell_of(points + from * channels);
    set_key(list.keys[list.size], grid.linear_index(cell));
    list.points[list.size] = from;
    list.size += !cell.dropped();
  }
  return list.size;
}

}  // namespace cpu
}  // namespace mmvoxel
