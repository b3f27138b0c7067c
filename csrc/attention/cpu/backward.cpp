// The backward pass of deformable attention. A task owns the values of some heads of one sample.
#include "attention/gradients.h"
#include "backends.h"
#include "runtime/cpu/executor.h"

namespace mmvoxel {
namespace cpu {
namespace {

typedef float Floats __attribute__((vector_size(kChannelSums * sizeof(float))));
typedef double Doubles __attribute__((vector_size(kChannelSums * sizeof(double))));

template <class T>
struct HeadBackward {
  using W = Wide<T>;
  using Vector = std::conditional_t<sizeof(W) == 8, Doubles, Floats>;
  // Corners are scattered over memory, so this many spots are placed and fetched before their turn.
  static constexpr int kAhead = 4;

  struct Pending {
    Query query;
    int level;
    int64_t point;
    Footprint<W> spot;
    bool reads;
    int64_t offsets[4];
  };

  mmv_attention_args args;
  int64_t heads;  // of one task

  void operator()(int64_t task) const {
    const int64_t first =
        task * heads / args.heads * args.queries * args.heads + task * heads % args.heads;
    Pending ring[kAhead];
    uint64_t placed = 0;
    for (uint32_t turn = 0; turn < args.queries * heads; ++turn) {
      const Query query(args, first + turn / uint32_t(heads) * args.heads + turn % uint32_t(heads));
      MapLevel level;
      for (int at = 0; at < args.levels; ++at) {
        level.advance(args, at);
        for (int64_t point = 0; point < args.points; ++point, ++placed) {
          Pending& next = ring[placed % kAhead];
          if (placed >= kAhead) finish(next);
          next.query = query, next.level = at, next.point = point;
          next.reads = next.spot.place(args, query, level, at, point);
          if (next.reads) fetch(next);
        }
      }
    }
    for (uint64_t at = greater<uint64_t>(placed, kAhead) - kAhead; at < placed; ++at) {
      finish(ring[at % kAhead]);
    }
  }

  void fetch(Pending& next) const {
    MMV_ALWAYS_UNROLL for (int corner = 0; corner < 4; ++corner) {
      if (corner == corner_count(args)) break;
      const int64_t offset = next.spot.row(args, next.query, corner) * args.channels;
      next.offsets[corner] = offset;
      MMV_ALWAYS_UNROLL for (int line = 0; line < 2; ++line) {
        const int64_t at = offset + lesser<int64_t>(16 * line, args.channels - 1);
        prefetch(static_cast<const T*>(args.values) + at);
        prefetch(static_cast<W*>(args.value_gradients) + at);
      }
    }
  }

  void finish(const Pending& pending) const {
    Slopes<Vector> sums{};
    if (pending.reads) corner_count(args) == 1 ? visit<1>(pending, sums) : visit<4>(pending, sums);
    Slopes<W> slopes;
    MMV_ALWAYS_UNROLL for (int at = 0; at < 3; ++at) {
      const Vector& x = sums.by[at];  // in the order of a warp's exchanges
      slopes.by[at] = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
    }
    write_gradients(args, pending.query, pending.level, pending.point, pending.spot, pending.reads,
                    slopes);
  }

  template <class From>
  static void load(Vector& to, const From* from) {
    if constexpr (std::is_same<From, W>::value) {
      memcpy(&to, from, sizeof to);
    } else {
      W wide[kChannelSums];
      MMV_VECTORIZE for (int lane = 0; lane < kChannelSums; ++lane) wide[lane] = widen(from[lane]);
      load(to, wide);
    }
  }

  template <int kCorners>
  void visit(const Pending& pending, Slopes<Vector>& sums) const {
    const Footprint<W>& spot = pending.spot;
    const T* gradient = static_cast<const T*>(args.output) + pending.query.index * args.channels;
    const T* values[kCorners];
    W *value_gradients[kCorners], factors[kCorners];
    Vector dots[kCorners] = {};
    MMV_ALWAYS_UNROLL for (int corner = 0; corner < kCorners; ++corner) {
      values[corner] = static_cast<const T*>(args.values) + pending.offsets[corner];
      value_gradients[corner] = static_cast<W*>(args.value_gradients) + pending.offsets[corner];
      factors[corner] = spot.weight * spot.share(corner);
    }
    const int64_t channels = args.channels, whole = channels - channels % kChannelSums;
    for (int64_t c = 0; c < whole; c += kChannelSums) {
      Vector terms, row;
      load(terms, gradient + c);
      MMV_ALWAYS_UNROLL for (int corner = 0; corner < kCorners; ++corner) {
        load(row, values[corner] + c);
        dots[corner] += terms * row;
        load(row, value_gradients[corner] + c);
        row += factors[corner] * terms;
        memcpy(value_gradients[corner] + c, &row, sizeof row);
      }
    }
    MMV_ALWAYS_UNROLL for (int corner = 0; corner < kCorners; ++corner) {
      if (whole < channels) {
        Vector products{};
        for (int64_t c = whole; c < whole + channels % kChannelSums; ++c) {
          products[c - whole] = widen(gradient[c]) * widen(values[corner][c]);
          value_gradients[corner][c] += factors[corner] * widen(gradient[c]);
        }
        dots[corner] += products;
      }
      sums.add(spot, corner, dots[corner]);
    }
  }
};

// A query's heads read the same pages, so as many stay together as still shares the work evenly.
int64_t heads_in_task(const mmv_attention_args& args, int64_t threads) {
  for (int64_t heads = args.heads; heads > 1; --heads) {
    const int64_t tasks = args.batch * args.heads / heads;
    if (args.heads % heads == 0 && (tasks % threads == 0 || tasks >= 4 * threads)) return heads;
  }
  return 1;
}

}  // namespace

void attend_backward(mmv_context& context, mmv_attention_args& args) {
  check_levels(args);
  if (!args.value_gradients && args.batch * args.keys * args.heads * args.channels) {
    throw std::invalid_argument("on the CPU, pass value_gradients");
  }
  with_dtype(args.dtype, [&](auto element) {
    Executor executor(context);
    const int64_t heads = heads_in_task(args, executor.threads());
    executor.for_each_task(args.batch * args.heads / heads,
                           HeadBackward<decltype(element)>{args, heads});
  });
}

}  // namespace cpu
}  // namespace mmvoxel
