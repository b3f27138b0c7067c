// Lists the points that lie in the grid, each with a key that is both its cell and its hash.
#pragma once

#include "runtime/cpu/compress_avx2.h"
#include "voxelize/cpu/cells_avx2.h"

namespace mmvoxel {
namespace cpu {

// Packs a cell's bits. For a hash table it mixes them reversibly: multiply, fold, multiply.
template <class Key>
struct CellKeys {
  static constexpr int kHalf = 4 * sizeof(Key);
  static constexpr Key kFirst = Key(0x9e3779b97f4a7c15ull >> (64 - 2 * kHalf)) | 1;
  static constexpr Key kSecond = Key(0xd6e8feb86659fd93ull >> (64 - 2 * kHalf)) | 1;

  bool mixed;
  int y_shift, z_shift, bits;

  CellKeys(const Grid& grid, bool mixed)
      : mixed(mixed),
        y_shift(bits_to_hold(grid.shape[0] - 1)),
        z_shift(y_shift + bits_to_hold(grid.shape[1] - 1)),
        bits(z_shift + (grid.shape[2] > 1 ? bits_to_hold(grid.shape[2] - 1) : 0)) {}

  Key key_of(Cell cell) const {
    const Key packed = Key(cell.x) | Key(cell.y) << y_shift | Key(cell.z) << z_shift;
    const Key key = packed * kFirst;
    return mixed ? (key ^ key >> kHalf) * kSecond : packed;
  }

  Cell cell_of(Key key) const {
    constexpr Key undo_first = inverse(kFirst), undo_second = inverse(kSecond);
    if (mixed) {
      key *= undo_second;
      key = (key ^ key >> kHalf) * undo_first;
    }
    return {int32_t(key & ((Key(1) << y_shift) - 1)),
            int32_t((key & ((Key(1) << z_shift) - 1)) >> y_shift), int32_t(key >> z_shift)};
  }

  // Newton's iteration doubles the number of correct low bits each time.
  static constexpr Key inverse(Key odd) {
    Key result = odd;
    for (int step = 0; step < 5; ++step) result *= 2 - odd * result;
    return result;
  }
};

template <class Key>
struct KeyList {
  Key* keys;
  uint32_t* points;
  uint32_t size;
  bool mixed;
};

// Returns the index of the first point that it did not process.
template <class T, class Key>
uint32_t list_keys_avx2(const Grid&, const T*, int64_t, uint32_t from, uint32_t, KeyList<Key>&) {
  return from;
}

#if MMV_X86
MMV_TARGET_AVX2 inline uint32_t list_keys_avx2(const Grid& grid, const float* points,
                                               int64_t channels, uint32_t from, uint32_t to,
                                               KeyList<uint32_t>& result) {
  using Keys = CellKeys<uint32_t>;
  const GridAvx2 wide_grid(grid);
  const __m256i y_shift = _mm256_set1_epi32(Keys(grid, result.mixed).y_shift);
  const __m256i z_shift = _mm256_set1_epi32(Keys(grid, result.mixed).z_shift);
  KeyList<uint32_t> list = result;
  for (; from + 8 < to; from += 8) {
    // The hardware's own prefetcher stops at each page.
    for (int line = 0; line < 3; ++line) prefetch(points + from * channels + 512 + 16 * line);
    const EightCells cells = wide_grid.cells_of(points + from * channels, channels);
    __m256i keys = _mm256_or_si256(cells.axes[0], _mm256_sllv_epi32(cells.axes[1], y_shift));
    keys = _mm256_or_si256(keys, _mm256_sllv_epi32(cells.axes[2], z_shift));
    if (list.mixed) {
      keys = _mm256_mullo_epi32(keys, _mm256_set1_epi32(Keys::kFirst));
      keys = _mm256_xor_si256(keys, _mm256_srli_epi32(keys, Keys::kHalf));
      keys = _mm256_mullo_epi32(keys, _mm256_set1_epi32(Keys::kSecond));
    }
    const ChosenLanes inside(_mm256_castps_si256(cells.inside));
    inside.append(keys, list.keys + list.size);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(list.points + list.size),
                        _mm256_add_epi32(inside.positions, _mm256_set1_epi32(from)));
    list.size += inside.count;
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
  for (const CellKeys<Key> keys(grid, list.mixed); from < to; ++from) {
    const Cell cell = grid.cell_of(points + from * channels);
    list.keys[list.size] = keys.key_of(cell);
    list.points[list.size] = from;
    list.size += !cell.dropped();
  }
  return list.size;
}

}  // namespace cpu
}  // namespace mmvoxel
