// Which cells a spot of deformable attention reads, and with what shares.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

// The cells to either side of a spot. One that is outside has no share, and names the other.
template <class W>
struct Axis {
  int32_t cells[2];
  W shares[2], slopes[2];

  MMV_HD bool place(W spot, int32_t size, int sampling) {
    const W scale = W(sampling == MMV_CORNERS ? size - 1 : size);
    W at = spot * scale - W(sampling == MMV_CORNERS ? 0 : 0.5);
    if (sampling == MMV_WHOLE_CELLS) at = lesser(greater(spot, W(0)), W(size - 1));
    if (sampling == MMV_CENTRES_INSIDE && !(spot > 0 && spot < 1)) return false;
    if (!(at > -1 && at < W(size))) return false;
    const int32_t low = int32_t(at) - (at < 0);
    const W upper = at - W(low), has_low = low >= 0, has_high = low + 1 < size;
    cells[0] = greater(low, 0), cells[1] = lesser(low + 1, size - 1);
    shares[0] = has_low * (1 - upper), shares[1] = has_high * upper;
    slopes[0] = -has_low * scale, slopes[1] = has_high * scale;
    return true;
  }
};

struct MapLevel {
  static constexpr int64_t kMaxSide = 1 << 24;  // a float holds each position up to this
  int32_t start = 0, height = 0, width = 0;

  // Levels are visited in order.
  MMV_HD void advance(const mmv_attention_args& args, int level) {
    const auto shape = [&](int at) { return load_index(args.shapes, args.index_dtype, at); };
    const int64_t rows = args.shapes ? shape(2 * level) : args.heights[level];
    const int64_t columns = args.shapes ? shape(2 * level + 1) : args.widths[level];
    const int64_t first =
        args.starts ? load_index(args.starts, args.index_dtype, level) : start + height * width;
    const bool fits = expect(is_below(rows, kMaxSide) && is_below(columns, kMaxSide) &&
                                 first >= 0 && first <= args.keys - rows * columns,
                             "a level of deformable attention has cells past the last key");
    start = fits ? first : 0, height = fits ? rows : 0, width = fits ? columns : 0;
  }
};

// One head of one query.
struct Query {
  int64_t index;      // among all of them
  int64_t first_row;  // of its sample and head, in values as rows of channels
  uint32_t sample, query, head;

  Query() = default;
  MMV_HD Query(const mmv_attention_args& args, int64_t index) : index(index) {
    const uint32_t of_batch = uint32_t(index) / uint32_t(args.heads);
    head = uint32_t(index) - of_batch * uint32_t(args.heads);
    sample = of_batch / uint32_t(args.queries), query = of_batch - sample * uint32_t(args.queries);
    first_row = sample * args.keys * args.heads + head;
  }

  MMV_HD int64_t offset(const int64_t* strides, int level, int64_t point) const {
    return sample * strides[0] + query * strides[1] + head * strides[2] + level * strides[3] +
           point * strides[4];
  }
};

// Corner 2 j + i has the cells y[j] and x[i].
template <class W>
struct Footprint {
  Axis<W> x, y;
  int32_t first_key, width;
  W weight;

  // Says whether the spot reads anything.
  MMV_HD bool place(const mmv_attention_args& args, const Query& query, const MapLevel& level,
                    int level_index, int64_t point) {
    const int64_t spot_at = query.offset(args.spot_strides, level_index, point);
    const auto spot = [&](int axis) {
      return load_as<W>(args.spots, args.spot_dtype, spot_at + axis * args.spot_strides[5]);
    };
    first_key = level.start, width = level.width;
    const int32_t cells = level.height * width, sampling = int(args.sampling);
    if (!cells || !x.place(spot(0), width, sampling) || !y.place(spot(1), level.height, sampling)) {
      return false;
    }
    if (args.axes > 2) {
      const int32_t maps = int32_t(args.keys - level.start) / cells;
      const W map = std::round(spot(2) * W(maps - 1));
      if (!(map >= 0 && double(map) < maps)) return false;
      first_key += int32_t(map) * cells;
    }
    const int64_t weight_at = query.offset(args.weight_strides, level_index, point);
    weight = load_as<W>(args.weights, args.weight_dtype, weight_at);
    return true;
  }

  MMV_HD int64_t row(const mmv_attention_args& args, const Query& query, int corner) const {
    const int32_t key = first_key + y.cells[corner / 2] * width + x.cells[corner % 2];
    return query.first_row + int64_t(key) * args.heads;
  }
  MMV_HD W share(int corner) const { return y.shares[corner / 2] * x.shares[corner % 2]; }
};

MMV_HD int corner_count(const mmv_attention_args& args) {
  return args.sampling == MMV_WHOLE_CELLS ? 1 : 4;
}

inline void check_levels(const mmv_attention_args& args) {
  if (args.axes < 2 || (!args.shapes && args.levels > 8)) {
    throw std::invalid_argument("a spot needs two coordinates, and over 8 levels need `shapes`");
  }
  if (greater(args.queries, args.keys) * args.batch * args.heads > 1 << 30) {
    throw std::length_error("samples x heads x queries or keys pass the limit of 2^30; use fewer");
  }
}

}  // namespace mmvoxel
