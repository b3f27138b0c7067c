// Deformable attention. Both passes sample as they go, and keep nothing.
#include "attention/gradients.h"
#include "runtime/block.h"
#include "runtime/lanes.h"
#include "runtime/launch.h"

namespace mmvoxel {

template <class T, bool kOnGpu>
struct Attend {
  using W = Wide<T>;
  static constexpr int64_t kCachedBytes = 4 << 20;
  mmv_attention_args args;

  // Calls visit(a corner's row of values, its factor).
  template <class Visit>
  MMV_HD void for_each_corner(int64_t index, const Visit& visit) const {
    const Query query(args, index);
    MapLevel level;
    for (int at = 0; at < args.levels; ++at) {
      level.advance(args, at);
      for (int64_t point = 0; point < args.points; ++point) {
        Footprint<W> spot;
        if (!spot.place(args, query, level, at, point)) continue;
        MMV_ALWAYS_UNROLL for (int corner = 0; corner < 4; ++corner) {
          if (corner == corner_count(args)) break;
          visit(static_cast<const T*>(args.values) + spot.row(args, query, corner) * args.channels,
                spot.weight * spot.share(corner));
        }
      }
    }
  }

  template <class Totals>
  MMV_HD void operator()(int64_t index, int64_t channel, Totals totals) const {
    if constexpr (!kOnGpu) {
      if (channel == 0) fetch(index + 2);
    }
    T* const output = static_cast<T*>(args.output) + index * args.channels + channel;
    if (args.adds) totals.add(1, output);
    for_each_corner(index, [&](const T* row, W factor) { totals.add(factor, row + channel); });
    totals.write(output);
  }

  // Placing a query's spots twice costs less than waiting for a large map.
  MMV_HD void fetch(int64_t index) const {
    const bool is_cached =
        args.keys * args.heads * args.channels * int64_t(sizeof(T)) <= kCachedBytes;
    if (is_cached || index >= args.batch * args.queries * args.heads) return;
    for_each_corner(index,
                    [&](const T* row, W) { prefetch(row), prefetch(row + args.channels - 1); });
  }
};

template <class Executor>
void launch_attend(Executor& executor, Workspace, mmv_attention_args& args) {
  check_levels(args);
  const int64_t queries = args.batch * args.queries * args.heads;
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    sum_by_lanes<T>(executor, queries, args.channels, args.values, args.output,
                    Attend<T, Executor::kRunsBlocks>{args});
  });
}

// Eight threads share a query, so together they add to one 32-byte sector at a time.
template <class T>
struct AttendBackward {
  using W = Wide<T>;
  static constexpr int kThreads = 128, kResidentBlocks = 4;
  struct Shared {};
  mmv_attention_args args;

  MMV_DEVICE void operator()(uint32_t block, Shared&) const {
    const int lane = thread_index() % kChannelSums;
    const Query query(args, (int64_t(block) * kThreads + thread_index()) / kChannelSums);
    // A thread with no query still takes part in its warp's exchanges.
    const bool exists = query.index < args.batch * args.queries * args.heads;
    MapLevel level;
    for (int at = 0; at < args.levels; ++at) {
      level.advance(args, at);
      for (int64_t point = 0; point < args.points; ++point) {
        Footprint<W> spot;
        const bool reads = exists && spot.place(args, query, level, at, point);
        Slopes<W> slopes{};
        MMV_UNROLL for (int corner = 0; corner < 4; ++corner) {
          if (!reads || corner == corner_count(args)) break;
          slopes.add(spot, corner, visit(query, spot, corner, lane));
        }
        MMV_UNROLL for (int step = kChannelSums / 2; step; step /= 2) {
          MMV_UNROLL for (W& sum : slopes.by) sum += warp_exchange(sum, step);
        }
        if (exists && lane == 0) write_gradients(args, query, at, point, spot, reads, slopes);
      }
    }
  }

  // Adds to a corner's gradient, and returns this lane's part of dot(its values, the gradient).
  MMV_DEVICE W visit(const Query& query, const Footprint<W>& spot, int corner, int lane) const {
    const int64_t offset = spot.row(args, query, corner) * args.channels;
    const T* values = static_cast<const T*>(args.values) + offset;
    const T* gradient = static_cast<const T*>(args.output) + query.index * args.channels;
    const bool adds = args.value_gradients && spot.share(corner) != 0;
    const W factor = spot.weight * spot.share(corner);
    W dot = 0;
    for (int c = lane; c < int(args.channels); c += kChannelSums) {
      const W term = widen(gradient[c]);
      dot += term * widen(values[c]);
      if (adds) atomic_add_real(static_cast<W*>(args.value_gradients) + offset + c, factor * term);
    }
    return dot;
  }
};

template <class Executor>
void launch_attend_backward(Executor& executor, Workspace, mmv_attention_args& args) {
  check_levels(args);
  const int64_t threads = args.batch * args.queries * args.heads * kChannelSums;
  with_dtype(args.dtype, [&](auto element) {
    using Kernel = AttendBackward<Plain<decltype(element)>>;
    executor.for_each_block(divide_up(threads, Kernel::kThreads), Kernel{args});
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(attend)
MMV_LAUNCH_ON_CUDA(attend_backward)
