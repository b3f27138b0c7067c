// Deformable attention. Both passes sample as they go, and keep nothing.
#include "attention/footprint.h"
#include "runtime/block.h"
#include "runtime/lanes.h"
#include "runtime/launch.h"

namespace mmvoxel {

template <class T>
struct Attend {
  mmv_attention_args args;

  template <class Totals>
  MMV_HD void operator()(int64_t index, int64_t channel, Totals totals) const {
    const Query query(args, index);
    T* const output = static_cast<T*>(args.output) + index * args.channels + channel;
    const T* const values = static_cast<const T*>(args.values) + channel;
    if (args.adds) totals.add(1, output);
    Level level;
    for (int at = 0; at < args.levels; ++at) {
      level.advance(args, at);
      for (int64_t point = 0; point < args.points; ++point) {
        Footprint<Wide<T>> spot;
        if (!spot.place(args, query, level, at, point)) continue;
        MMV_ALWAYS_UNROLL for (int corner = 0; corner < 4; ++corner) {
          if (corner == corner_count(args)) break;
          totals.add(spot.weight * spot.share(corner),
                     values + spot.row(args, query, corner) * args.channels);
        }
      }
    }
    totals.write(output);
  }
};

inline void check_levels(const mmv_attention_args& args) {
  if (args.axes < 2 || (!args.shapes && args.levels > 8)) {
    throw std::invalid_argument("a spot needs two coordinates, and over 8 levels need `shapes`");
  }
  if (greater(args.queries, args.keys) * args.batch * args.heads > 1 << 30) {
    throw std::length_error("samples x heads x queries or keys pass the limit of 2^30; use fewer");
  }
}

template <class Executor>
void launch_attend(Executor& executor, Workspace, mmv_attention_args& args) {
  check_levels(args);
  const int64_t queries = args.batch * args.queries * args.heads;
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    sum_by_lanes<T>(executor, queries, args.channels, args.values, args.output, Attend<T>{args});
  });
}

// A CPU has these partial sums in one vector. On a GPU each is a thread's, and the eight threads
// add to one 32-byte sector at a time.
constexpr int kTeam = 8;

// The backward pass of one query, for kLanes of the partial sums.
template <class T, int kLanes>
struct QueryBackward {
  using W = Wide<T>;
  enum { kOfWeight, kOfX, kOfY, kSums };
  const mmv_attention_args& args;
  Query query;
  int first_lane;
  bool exists;  // or else the thread only takes part in its warp's exchanges

  MMV_DEVICE void run() const {
    Level level;
    for (int at = 0; at < args.levels; ++at) {
      level.advance(args, at);
      for (int64_t point = 0; point < args.points; ++point) {
        Footprint<W> spot;
        const bool reads = exists && spot.place(args, query, level, at, point);
        W sums[kSums][kLanes] = {};
        MMV_ALWAYS_UNROLL for (int corner = 0; corner < 4; ++corner) {
          if (reads && corner < corner_count(args)) add_corner(spot, corner, sums);
        }
        W totals[kSums];
        MMV_ALWAYS_UNROLL for (int sum = 0; sum < kSums; ++sum) totals[sum] = total(sums[sum]);
        if (exists && first_lane == 0) write(spot, reads, at, point, totals);
      }
    }
  }

  MMV_DEVICE void add_corner(const Footprint<W>& spot, int corner, W (&sums)[kSums][kLanes]) const {
    const int64_t offset = spot.row(args, query, corner) * args.channels;
    const T* __restrict values = static_cast<const T*>(args.values) + offset;
    const T* __restrict gradient = static_cast<const T*>(args.output) + query.index * args.channels;
    const W share = spot.share(corner), factor = spot.weight * share;
    const int channels = int(args.channels);
    W dots[kLanes] = {};
    int start = first_lane;
    for (; start + kLanes <= channels; start += kTeam) {
      MMV_VECTORIZE for (int lane = 0; lane < kLanes; ++lane) {
        dots[lane] += widen(gradient[start + lane]) * widen(values[start + lane]);
      }
    }
    if (kLanes > 1 && start < channels) {
      W rest[kLanes] = {};
      for (int c = start; c < channels; ++c)
        rest[c - start] = widen(gradient[c]) * widen(values[c]);
      MMV_VECTORIZE for (int lane = 0; lane < kLanes; ++lane) dots[lane] += rest[lane];
    }
    if (args.value_gradients && share != 0) {
      W* __restrict to = static_cast<W*>(args.value_gradients) + offset;
      if constexpr (kLanes == kTeam) {
        for (int c = 0; c < channels; ++c) to[c] += factor * widen(gradient[c]);
      } else {
        for (int c = first_lane; c < channels; c += kTeam) {
          atomic_add_real(to + c, factor * widen(gradient[c]));
        }
      }
    }
    const W by_x = spot.y.shares[corner / 2] * spot.x.slopes[corner % 2];
    const W by_y = spot.y.slopes[corner / 2] * spot.x.shares[corner % 2];
    MMV_VECTORIZE for (int lane = 0; lane < kLanes; ++lane) {
      sums[kOfWeight][lane] += share * dots[lane];
      sums[kOfX][lane] += by_x * dots[lane];
      sums[kOfY][lane] += by_y * dots[lane];
    }
  }

  static MMV_DEVICE W total(const W (&sums)[kLanes]) {
    if constexpr (kLanes == kTeam) {
      return ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
             ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    } else {
      W sum = sums[0];
      MMV_UNROLL for (int step = kTeam / 2; step; step /= 2) sum += warp_exchange(sum, step);
      return sum;
    }
  }

  MMV_DEVICE void write(const Footprint<W>& spot, bool reads, int level, int64_t point,
                        const W (&totals)[kSums]) const {
    const int64_t index = (query.index * args.levels + level) * args.points + point;
    store_as(args.weight_gradients, args.weight_dtype,
             query.offset(args.weight_gradient_strides, level, point), totals[kOfWeight]);
    MMV_ALWAYS_UNROLL for (int axis = 0; axis < 2; ++axis) {
      if (!args.spot_gradients) break;
      const int64_t at = index * args.axes + axis;
      const W before = args.adds ? load_as<W>(args.spot_gradients, args.spot_dtype, at) : 0;
      const W slope = reads ? spot.weight * totals[kOfX + axis] : 0;
      store_as(args.spot_gradients, args.spot_dtype, at, before + slope);
    }
    MMV_UNROLL for (int corner = 0; corner < 4; ++corner) {
      if (!args.corner_rows) break;
      const bool has_share = reads && spot.share(corner) != 0;
      args.corner_rows[4 * index + corner] = has_share ? spot.row(args, query, corner) : -1;
      static_cast<W*>(args.corner_weights)[4 * index + corner] =
          has_share ? spot.weight * spot.share(corner) : 0;
    }
  }
};

template <class T>
struct AttendBackward {
  static constexpr int kThreads = 128, kResidentBlocks = 4;
  struct Shared {};
  mmv_attention_args args;

  MMV_DEVICE void operator()(uint32_t block, Shared&) const {
    const int64_t index = int64_t(block) * (kThreads / kTeam) + thread_index() / kTeam;
    const bool exists = index < args.batch * args.queries * args.heads;
    QueryBackward<T, 1>{args, Query(args, index), thread_index() % kTeam, exists}.run();
  }
};

template <class Executor>
void launch_attend_backward(Executor& executor, Workspace, mmv_attention_args& args) {
  check_levels(args);
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    if constexpr (Executor::kRunsBlocks) {
      using Kernel = AttendBackward<T>;
      const int64_t queries = args.batch * args.queries * args.heads;
      executor.for_each_block(divide_up(queries * kTeam, Kernel::kThreads), Kernel{args});
    } else {
      // No other task adds to the values of this sample and head.
      executor.for_each_task(args.batch * args.heads, [args](int64_t task) {
        const int64_t first = task / args.heads * args.queries * args.heads + task % args.heads;
        for (int64_t query = 0; query < args.queries; ++query) {
          QueryBackward<T, kTeam>{args, Query(args, first + query * args.heads), 0, true}.run();
        }
      });
    }
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(attend)
MMV_LAUNCH(attend_backward)
