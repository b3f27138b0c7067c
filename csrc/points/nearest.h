// What the searches for nearest points share.
#pragma once

#include "points/parts.h"
#include "points/search.h"

namespace mmvoxel {

struct ByDistance {
  Position centre;

  MMV_HD uint32_t of_point(Position point, uint32_t = 0) const {
    return same_bits<uint32_t>(centre.squared_distance(point));
  }
  MMV_HD uint32_t of_box(const Box& box, uint32_t) const {
    return same_bits<uint32_t>(box.squared_distance(centre));
  }
};

// The order of mmcv's ties depends on every point that passed through its heap, so a centre that
// has a tie must pass them again. None gets in after the last row that the tree found.
struct NearestSearch {
  mmv_nearest_points_args args;
  Samples samples;
  uint32_t* tie_ends;  // optional [centre_count]: one past that row, or 0 if there is no tie

  MMV_HD uint32_t cap() const { return same_bits<uint32_t>(float(args.cap)); }
  MMV_HD Slots results_of(int64_t centre) const {
    return {reinterpret_cast<uint32_t*>(args.squared_distances) + centre * args.k,
            reinterpret_cast<uint32_t*>(args.rows) + centre * args.k, args.k};
  }
  MMV_HD Numbering numbering(uint32_t first_row) const {
    return {args.in_sample, args.padding, first_row};
  }
  MMV_HD void write(int64_t centre, const Slots& sorted, uint32_t first_row) const {
    const Slots results = results_of(centre);
    const uint32_t first_found = uint32_t(sorted.get(0));
    for (int64_t at = 0; at < args.k; ++at) {
      const uint64_t rank = sorted.get(at);
      const uint32_t row = numbering(first_row).of(uint32_t(rank), at, first_found);
      results.set(at, rank_of(score_in(rank), row));
    }
  }
};

}  // namespace mmvoxel
