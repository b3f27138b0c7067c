// The point searches, on a batch whose trees have one to four levels.
#pragma once

#include <cmath>
#include <random>

#include "sanitized_run.h"

// With `on_lattice`, many distances tie. One point in a hundred is not finite. The first sample has
// more points than sampling keeps in registers.
inline std::vector<Bytes> run_point_searches(Run run, bool on_lattice) {
  const std::vector<int32_t> offsets{0, 11000, 11000, 11009, 11300},
      centre_offsets{0, 18, 20, 23, 28};
  const int64_t count = offsets.back(), centre_count = centre_offsets.back();
  std::mt19937 random(on_lattice);
  std::vector<float> points(3 * count);
  for (float& value : points) {
    value =
        random() % 300 ? float(random() % (on_lattice ? 16 : 4096)) / (on_lattice ? 4 : 999) : NAN;
  }
  const std::vector<float> centres(points.begin(), points.begin() + 3 * centre_count);

  for (bool scans : {false, true}) {
    const auto on_points = [&](auto args) {
      args.points = points.data(), args.point_offsets = offsets.data(), args.point_count = count;
      args.bounds = offsets.size(), args.scans = scans;
      args.in_sample = on_lattice, args.padding = on_lattice ? MMV_MARKED : MMV_MINUS_ONE;
      return args;
    };
    const auto on_centres = [&](auto args, int64_t k) {
      args.centres = centres.data(), args.centre_offsets = centre_offsets.data();
      args.centre_count = centre_count, args.k = k;
      args.rows = run.output<int32_t>(centre_count * k);
      return on_points(args);
    };
    auto picks = on_points(mmv_furthest_points_args{});
    picks.pick_offsets = centre_offsets.data(), picks.pick_count = centre_count;
    picks.cap = INFINITY, picks.picks = run.output<int32_t>(centre_count);
    run.call(mmv_furthest_points, picks);
    for (int64_t k : {3, 16, 27, 64, 130}) {
      if (scans && k != 27 && k != 130) continue;  // one kernel scans for any k
      auto nearest = on_centres(mmv_nearest_points_args{}, k);
      nearest.stable = k == 3, nearest.cap = 1e10;
      nearest.squared_distances = run.output<float>(centre_count * k);
      run.call(mmv_nearest_points, nearest);
      for (int64_t region : {MMV_OPEN_BALL, MMV_CLOSED_CUBE}) {
        auto within = on_centres(mmv_points_within_args{}, k);
        within.region = region, within.radius = 1, within.min_radius = 0.25;
        if (k == 27) within.cells[0] = within.cells[1] = within.cells[2] = 3;
        run.call(mmv_points_within, within);
      }
    }
  }
  return std::move(run.outputs);
}
