// The point searches, on a batch whose trees have one to four levels.
#pragma once

#include <cmath>
#include <random>

#include "sanitized_run.h"

// With `on_lattice`, many distances tie. One point in a hundred is not finite.
inline std::vector<Bytes> run_point_searches(Run run, bool on_lattice) {
  const std::vector<int32_t> offsets{0, 5000, 5000, 5009, 5300}, centre_offsets{0, 30, 32, 36, 50};
  const int64_t count = offsets.back(), centre_count = centre_offsets.back(), bounds = 5;
  std::mt19937 random(on_lattice);
  std::vector<float> points(3 * count);
  for (float& value : points) {
    value =
        random() % 300 ? float(random() % (on_lattice ? 16 : 4096)) / (on_lattice ? 4 : 999) : NAN;
  }
  const std::vector<float> centres(points.begin(), points.begin() + 3 * centre_count);

  mmv_furthest_points_args picks{
      points.data(), offsets.data(), centre_offsets.data(), count, centre_count, bounds, INFINITY};
  picks.picks = run.output<int32_t>(centre_count);
  run.call(mmv_furthest_points, picks);
  for (int64_t k : {3, 16, 27, 64, 125}) {
    mmv_nearest_points_args nearest{points.data(),  centres.data(),
                                    offsets.data(), centre_offsets.data(),
                                    count,          centre_count,
                                    bounds,         k,
                                    k == 3,         1e10};
    nearest.rows = run.output<int32_t>(centre_count * k);
    nearest.squared_distances = run.output<float>(centre_count * k);
    run.call(mmv_nearest_points, nearest);
    for (int64_t region : {MMV_OPEN_BALL, MMV_CLOSED_CUBE}) {
      const int64_t cells = k == 27 ? 3 : 0;
      mmv_points_within_args within{points.data(),  centres.data(),
                                    offsets.data(), centre_offsets.data(),
                                    count,          centre_count,
                                    bounds,         k,
                                    region,         1,
                                    0.25,           {cells, cells, cells}};
      within.rows = run.output<int32_t>(centre_count * k);
      run.call(mmv_points_within, within);
    }
  }
  return std::move(run.outputs);
}
