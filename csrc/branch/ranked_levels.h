// Neighbour tables whose row counts only the device knows.
//
// Each level has a bit for each of its cells, which is less memory than the dense map takes. A
// cell's row is the number of set bits before it, so one scan sorts every level. Rows past a
// level's capacity are dropped, and read as empty cells.
#pragma once

#include "neighbours/window.h"
#include "runtime/scalars.h"

namespace mmvoxel {

constexpr int kMaxLevels = 8, kWordCells = 64;

struct RankedLevel {
  int32_t shape[3], capacity;
  uint32_t first_word;
  WindowAxis axes[3];  // of the layer that makes it
  uint64_t* words;     // of all levels
  uint64_t* ranks;     // the set bits before each word
  Coord* coords;       // by row
  int32_t* count;

  MMV_HD bool holds_line(const Coord& coord) const {
    return uint32_t(coord.cell[0]) < uint32_t(shape[0]) &&
           uint32_t(coord.cell[1]) < uint32_t(shape[1]);
  }

  MMV_HD uint32_t bit_of(const Coord& coord) const {
    const uint32_t plane = uint32_t(coord.sample) * shape[0] + coord.cell[0];
    return first_word * kWordCells + (plane * shape[1] + coord.cell[1]) * shape[2] + coord.cell[2];
  }

  MMV_HD Coord coord_of(uint32_t bit) const {
    const uint32_t cell = bit - first_word * kWordCells;
    const uint32_t line = cell / shape[2], plane = line / shape[1];
    return {int32_t(plane / shape[0]),
            {int32_t(plane % shape[0]), int32_t(line % shape[1]), int32_t(cell % shape[2])}};
  }

  // The row, or -1.
  MMV_HD int32_t find(uint32_t bit) const {
    const uint64_t up_to_bit = words[bit / kWordCells] << (kWordCells - 1 - bit % kWordCells);
    const uint64_t row = ranks[bit / kWordCells] - ranks[first_word] + count_bits(up_to_bit) - 1;
    return int32_t(row) | -int32_t(!(up_to_bit >> (kWordCells - 1)) | (row >= uint64_t(capacity)));
  }
};

struct RankedLevels {
  RankedLevel at[kMaxLevels];
  int32_t count;
  uint32_t word_count;
};

struct Voxels {
  const Coord* coords;
  const int32_t* count;  // which may be more than the first level holds
  int32_t capacity;

  MMV_HD bool has(int64_t row) const { return row < lesser(*count, capacity); }
};

// Without dilation, the cells that descend from a voxel are a box in every level.
struct MarkCells {
  Voxels voxels;
  RankedLevels levels;

  MMV_HD void operator()(int64_t voxel) const {
    if (!voxels.has(voxel)) return;
    Coord low = voxels.coords[voxel], high = low;
    MMV_UNROLL for (int i = 0; i < kMaxLevels; ++i) {
      if (i >= levels.count) return;
      const RankedLevel& level = levels.at[i];
      MMV_UNROLL for (int axis = 0; axis < 3; ++axis) {
        const WindowAxis& window = level.axes[axis];
        const int32_t reach = low.cell[axis] + window.padding - window.kernel + window.stride;
        low.cell[axis] = greater(reach, 0) / window.stride;
        high.cell[axis] =
            lesser((high.cell[axis] + window.padding) / window.stride, level.shape[axis] - 1);
        if (low.cell[axis] > high.cell[axis]) return;
      }
      mark(level, low, high);
    }
  }

  static MMV_HD void mark(const RankedLevel& level, const Coord& low, const Coord& high) {
    Coord line = low;
    for (line.cell[0] = low.cell[0]; line.cell[0] <= high.cell[0]; ++line.cell[0]) {
      for (line.cell[1] = low.cell[1]; line.cell[1] <= high.cell[1]; ++line.cell[1]) {
        const uint32_t first = level.bit_of(line), last = first + (high.cell[2] - low.cell[2]);
        for (uint32_t word = first / kWordCells; word <= last / kWordCells; ++word) {
          uint64_t bits = ~uint64_t(0);
          if (word == first / kWordCells) bits <<= first % kWordCells;
          if (word == last / kWordCells) bits &= ~uint64_t(0) >> (~last % kWordCells);
          atomic_or(level.words + word, bits);
        }
      }
    }
  }
};

struct CellsInWord {
  const uint64_t* words;

  MMV_HD uint64_t operator()(int64_t word) const { return count_bits(words[word]); }
};

// The first call also writes the counts, and adds to the flag that the voxelizer wrote.
struct ListCells {
  Voxels voxels;
  RankedLevels levels;
  bool has_dropped_points;
  uint8_t* overflowed;

  MMV_HD void operator()(int64_t word) const {
    if (word == 0) count_rows();
    uint64_t bits = levels.at[0].words[word];
    if (!bits) return;
    RankedLevel level = levels.at[0];
    MMV_UNROLL for (int i = 1; i < kMaxLevels; ++i) {
      if (i < levels.count && levels.at[i].first_word <= word) level = levels.at[i];
    }
    for (int64_t row = level.ranks[word] - level.ranks[level.first_word];
         bits && row < level.capacity; bits &= bits - 1) {
      level.coords[row++] =
          level.coord_of(uint32_t(word) * kWordCells + count_bits(~bits & (bits - 1)));
    }
  }

  MMV_HD void count_rows() const {
    bool is_full = *overflowed || has_dropped_points || *voxels.count > voxels.capacity;
    uint32_t end = levels.word_count;
    MMV_UNROLL for (int i = kMaxLevels - 1; i >= 0; --i) {
      if (i >= levels.count) continue;
      const RankedLevel& level = levels.at[i];
      const int64_t rows = level.ranks[end] - level.ranks[level.first_word];
      *level.count = int32_t(lesser<int64_t>(rows, level.capacity));
      is_full |= rows > level.capacity;
      end = level.first_word;
    }
    *overflowed = is_full;
  }
};

// One call does an output's taps along the last axis.
struct FillTable {
  RankedLevel inputs, outputs;
  WindowAxis axes[3];
  int32_t* table;

  MMV_HD void operator()(int64_t row, int64_t line) const {
    if (row >= *outputs.count) return;
    const uint32_t t0 = uint32_t(line) / axes[1].kernel, t1 = uint32_t(line) % axes[1].kernel;
    Coord input = outputs.coords[row];
    const int32_t first = input_of(2, input, 0);
    input = {input.sample, {input_of(0, input, t0), input_of(1, input, t1), 0}};
    const uint32_t start = inputs.bit_of(input),
                   size = inputs.holds_line(input) ? inputs.shape[2] : 0;
    int32_t* entries = table + (row * axes[0].kernel * axes[1].kernel + line) * axes[2].kernel;
    for (int t2 = 0; t2 < axes[2].kernel; ++t2) {
      const uint32_t along = first + t2 * axes[2].dilation;
      entries[t2] = along < size ? inputs.find(start + along) : -1;
    }
  }

  MMV_HD int32_t input_of(int axis, const Coord& output, int32_t tap) const {
    return output.cell[axis] * axes[axis].stride - axes[axis].padding + tap * axes[axis].dilation;
  }
};

// Moves each voxel's mean to its cell's row, in the layers' dtype, with zeros up to `width`.
template <class T>
struct PlaceVoxels {
  Voxels voxels;
  RankedLevel level;
  const void* means;
  int64_t dtype, columns, channels, width;
  T* features;

  MMV_HD void operator()(int64_t voxel) const {
    if (!voxels.has(voxel)) return;
    T* row = features + level.find(level.bit_of(voxels.coords[voxel])) * width;
    for (int64_t i = 0; i < width; ++i) {
      store(row[i], i < channels ? load_as<Wide<T>>(means, dtype, voxel * columns + i) : 0);
    }
  }
};

// Writes each element of the (samples, channels, z, y, x) map once. A call does a few channels.
template <class T>
struct WriteMap {
  static constexpr int kChannels = 8;
  RankedLevel level;
  bool zyx;
  uint32_t channels, groups, depth, height, width;
  const T* features;
  T* map;

  MMV_HD void operator()(int64_t line, int64_t x) const {
    const uint32_t plane = uint32_t(line) / height, volume = plane / depth;
    const int32_t y = uint32_t(line) % height, z = plane % depth, sample = volume / groups;
    const int64_t row =
        level.find(level.bit_of({sample, {zyx ? z : int32_t(x), y, zyx ? int32_t(x) : z}}));
    const uint32_t first = volume % groups * kChannels;
    for (int64_t channel = first; channel < lesser(first + kChannels, channels); ++channel) {
      map[(((int64_t(sample) * channels + channel) * depth + z) * height + y) * width + x] =
          row < 0 ? T{} : features[row * channels + channel];
    }
  }
};

}  // namespace mmvoxel
