// A spot's gradients, from the dot products at its corners, on any device.
#pragma once

#include "attention/footprint.h"

namespace mmvoxel {

// A CPU has these partial sums in one vector, and on a GPU each is a thread's.
constexpr int kChannelSums = 8;

// Of a sample by its weight, its x and its y. The last two still lack the weight as a factor.
template <class Sum>
struct Slopes {
  Sum by[3];

  template <class W>
  MMV_HD void add(const Footprint<W>& spot, int corner, const Sum& dot) {
    by[0] += spot.share(corner) * dot;
    by[1] += spot.y.shares[corner / 2] * spot.x.slopes[corner % 2] * dot;
    by[2] += spot.y.slopes[corner / 2] * spot.x.shares[corner % 2] * dot;
  }
};

template <class W>
MMV_HD void write_gradients(const mmv_attention_args& args, const Query& query, int level,
                            int64_t point, const Footprint<W>& spot, bool reads,
                            const Slopes<W>& slopes) {
  const int64_t index = (query.index * args.levels + level) * args.points + point;
  store_as(args.weight_gradients, args.weight_dtype,
           query.offset(args.weight_gradient_strides, level, point), slopes.by[0]);
  MMV_ALWAYS_UNROLL for (int axis = 0; axis < 2; ++axis) {
    if (!args.spot_gradients) break;
    const int64_t at = index * args.axes + axis;
    const W before = args.adds ? load_as<W>(args.spot_gradients, args.spot_dtype, at) : 0;
    const W slope = reads ? spot.weight * slopes.by[1 + axis] : 0;
    store_as(args.spot_gradients, args.spot_dtype, at, before + slope);
  }
  MMV_ALWAYS_UNROLL for (int corner = 0; corner < 4; ++corner) {
    if (!args.corner_rows) break;
    const bool has_share = reads && spot.share(corner) != 0;
    args.corner_rows[4 * index + corner] = has_share ? spot.row(args, query, corner) : -1;
    static_cast<W*>(args.corner_weights)[4 * index + corner] =
        has_share ? spot.weight * spot.share(corner) : 0;
  }
}

}  // namespace mmvoxel
