// Dropout, and softmax attention with it, for a CPU. There torch draws each element of a mask in
// turn, and stores the weight of every pair. On a GPU, its own kernels are fused already.
#include "runtime/launch.h"

#ifndef __CUDACC__
#include <algorithm>
#include <cmath>

#include "attention/dropout.h"
#include "runtime/series.h"

namespace mmvoxel {
namespace {

constexpr int kLanes = 32;
constexpr int64_t kMaxSlices = 64;

// A block's queries lie along the lanes. So a softmax adds across no lanes, and no sum depends on
// the width of the processor's vectors.
struct alignas(64) Lanes {
  float at[kLanes];
};
#define MMV_EACH_LANE MMV_VECTORIZE for (int lane = 0; lane < kLanes; ++lane)

// In an array of floats, GCC would keep one of the sums in memory.
template <int kCount>
struct VectorOf {
  typedef float Type __attribute__((vector_size(4 * kCount), may_alias));
};

struct Matrix {
  const float* first;
  int64_t row_step, column_step;
};

// products[row] (+)= the sum over k of left[row, k] * right[k], for kRows rows and kWidth lanes at
// a time. Those are two of the processor's vectors.
template <int kRows, int kWidth = kRows == 8 ? kLanes : kLanes / 2>
void multiply(Matrix left, const Lanes* right, int64_t depth, Lanes* products, int64_t rows,
              bool adds) {
  for (; rows >= kRows; rows -= kRows, products += kRows, left.first += kRows * left.row_step) {
    for (int from = 0; from < kLanes; from += kWidth) {
      using Vector = typename VectorOf<kWidth / 2>::Type;
      const auto halves = [from](const Lanes& lanes) { return (Vector*)(lanes.at + from); };
      Vector sums[kRows][2];
      MMV_ALWAYS_UNROLL for (int at = 0; at < 2 * kRows; ++at) {
        sums[at / 2][at % 2] = adds ? halves(products[at / 2])[at % 2] : Vector{};
      }
      for (int64_t k = 0; k < depth; ++k) {
        MMV_ALWAYS_UNROLL for (int at = 0; at < 2 * kRows; ++at) {
          const float factor = left.first[at / 2 * left.row_step + k * left.column_step];
          const Vector own = halves(right[k])[at % 2], before = sums[at / 2][at % 2];
          Vector after;
          MMV_ALWAYS_UNROLL for (int lane = 0; lane < kWidth / 2; ++lane) {
            after[lane] = std::fma(factor, own[lane], before[lane]);
          }
          sums[at / 2][at % 2] = after;
        }
      }
      MMV_ALWAYS_UNROLL for (int at = 0; at < 2 * kRows; ++at) {
        halves(products[at / 2])[at % 2] = sums[at / 2][at % 2];
      }
    }
  }
  if constexpr (kRows > 1) multiply<kRows / 2, kWidth>(left, right, depth, products, rows, adds);
}

// One head of one sequence at a time. kRows is as many rows as the registers hold.
template <int kRows, bool kBackward>
struct Heads {
  mmv_self_attention_args args;
  DropoutMask mask;
  int64_t slices;
  Lanes* scratch;

  int64_t count() const { return args.outer * args.inner * args.heads; }
  int64_t bands() const { return divide_up(args.channels, kLanes); }
  int64_t scratch_size() const {
    return (kBackward ? 4 * bands() + 3 : 2 * bands() + 1) * args.count + 2 * bands() * kLanes;
  }

  void operator()(int64_t slice) const {
    for (int64_t head = count() * slice / slices; head < count() * (slice + 1) / slices; ++head) {
      attend(head, scratch + slice * scratch_size());
    }
  }

  // A head's channels of each member: [members, channels] in the caller's memory.
  struct Rows {
    float* first;
    int64_t step, members, channels;

    Rows block(int64_t from) const {
      return {first + from * step, step, lesser<int64_t>(kLanes, members - from), channels};
    }

    // To [members, bands] or, with a `band_step`, to [bands, members].
    void pack(Lanes* to, int64_t member_step, int64_t band_step, float scale = 1) const {
      for (int64_t member = 0; member < members; ++member) {
        for (int64_t c = 0; c < channels; c += kLanes) {
          Lanes& band = to[member * member_step + c / kLanes * band_step] = {};
          const float* from = first + member * step + c;
          const int64_t used = lesser<int64_t>(kLanes, channels - c);
          for (int64_t lane = 0; lane < used; ++lane) band.at[lane] = scale * from[lane];
        }
      }
    }

    void unpack(const Lanes* bands) const {
      for (int64_t member = 0; member < members; ++member) {
        for (int64_t c = 0; c < channels; c += kLanes) {
          const int64_t used = lesser<int64_t>(kLanes, channels - c);
          std::copy_n(bands[c / kLanes * members + member].at, used, first + member * step + c);
        }
      }
    }

    void pack_transposed(Lanes* to, float scale = 1) const {
      std::fill_n(to, channels, Lanes{});
      for (int64_t member = 0; member < members; ++member) {
        for (int64_t c = 0; c < channels; ++c) to[c].at[member] = scale * first[member * step + c];
      }
    }

    void unpack_transposed(const Lanes* from, float scale = 1) const {
      for (int64_t member = 0; member < members; ++member) {
        for (int64_t c = 0; c < channels; ++c)
          first[member * step + c] = scale * from[c].at[member];
      }
    }
  };

  // `parts` is 2 for the queries and keys, which lie side by side.
  Rows rows_of(const float* array, int64_t head, int64_t parts = 1, int64_t part = 0) const {
    const int64_t width = args.heads * args.channels, sequence = head / args.heads;
    const int64_t token =
        (sequence / args.inner * args.length + args.first) * args.inner + sequence % args.inner;
    const int64_t at = (token * parts + part) * width + head % args.heads * args.channels;
    return {const_cast<float*>(array) + at, args.inner * parts * width, args.count, args.channels};
  }

  void softmax(Lanes* scores) const {
    Lanes most = scores[0], total = {};
    for (int64_t key = 0; key < args.count; ++key) {
      MMV_EACH_LANE most.at[lane] = greater(most.at[lane], scores[key].at[lane]);
    }
    for (int64_t key = 0; key < args.count; ++key) {
      MMV_EACH_LANE {
        scores[key].at[lane] = exp_of_negative(scores[key].at[lane] - most.at[lane]);
        total.at[lane] += scores[key].at[lane];
      }
    }
    MMV_EACH_LANE total.at[lane] = 1 / total.at[lane];
    for (int64_t key = 0; key < args.count; ++key) {
      // A far smaller weight changes no sum, and its products would be subnormal, which is slow.
      MMV_EACH_LANE {
        const float weight = scores[key].at[lane] * total.at[lane];
        scores[key].at[lane] = weight < 1e-18f ? 0 : weight;
      }
    }
  }

  void drop(const Lanes* weights, int64_t head, int64_t from, Lanes* kept) const {
    for (int64_t key = 0; key < args.count; ++key) {
      const RowMask row = mask.row(head * args.count + key);
      const Lanes given = weights[key];
      MMV_EACH_LANE kept[key].at[lane] = given.at[lane] * row.factor(uint32_t(from) + lane);
    }
  }

  // From the gradients of the kept weights to those of the scores.
  void softmax_backward(const Lanes* weights, const Lanes* kept, Lanes* __restrict slopes) const {
    Lanes total = {};
    for (int64_t key = 0; key < args.count; ++key) {
      MMV_EACH_LANE total.at[lane] += slopes[key].at[lane] *= kept[key].at[lane];
    }
    for (int64_t key = 0; key < args.count; ++key) {
      MMV_EACH_LANE slopes[key].at[lane] -= weights[key].at[lane] * total.at[lane];
    }
  }

  void attend(int64_t head, Lanes* free) const {
    const int64_t members = args.count, channels = args.channels, padded = bands() * kLanes;
    const auto take = [&](int64_t size) { return (free += size) - size; };
    Lanes *keys = take(members * bands()), *values = take(members * bands());
    Lanes *weights = take(members), *by_channel = take(padded);
    const float scale = 1 / std::sqrt(float(channels));
    rows_of(args.query_keys, head, 2, 1).pack(keys, bands(), 1);
    rows_of(args.values, head).pack(values, bands(), 1);
    Lanes* const rest = free;
    for (int64_t from = 0; from < members; from += kLanes, free = rest) {
      const Rows queries = rows_of(args.query_keys, head, 2).block(from);
      const Rows output = rows_of(args.output, head).block(from);
      queries.pack_transposed(by_channel, scale);
      multiply<kRows>({keys->at, padded, 1}, by_channel, channels, weights, members, false);
      softmax(weights);
      if constexpr (!kBackward) {
        if (mask.least) drop(weights, head, from, weights);
        multiply<kRows>({values->at, 1, padded}, weights, members, by_channel, channels, false);
        output.unpack_transposed(by_channel);
      } else {
        Lanes *for_keys = take(members * bands()), *for_values = take(members * bands());
        Lanes *kept = take(members), *slopes = take(members), *by_query = take(padded);
        mask.least ? drop(weights, head, from, kept) : void(kept = weights);
        output.pack_transposed(by_channel);
        multiply<kRows>({values->at, padded, 1}, by_channel, channels, slopes, members, false);
        softmax_backward(weights, kept, slopes);
        multiply<kRows>({keys->at, 1, padded}, slopes, members, by_channel, channels, false);
        rows_of(args.query_key_gradients, head, 2).block(from).unpack_transposed(by_channel, scale);
        const auto add_up = [&](const Lanes* by_key, const Rows& rows, float factor, Lanes* sums) {
          rows.pack(by_query, 1, kLanes, factor);
          for (int64_t band = 0; band < bands(); ++band) {
            multiply<kRows>({by_key->at, kLanes, 1}, by_query + band * kLanes, rows.members,
                            sums + band * members, members, from > 0);
          }
        };
        add_up(slopes, queries, scale, for_keys);
        add_up(kept, output, 1, for_values);
        if (from + kLanes < members) continue;
        rows_of(args.query_key_gradients, head, 2, 1).unpack(for_keys);
        rows_of(args.value_gradients, head).unpack(for_values);
      }
    }
  }
};

// The tests' executors have no vectors.
template <class Executor, class Kernel>
void on_widest_vectors(Executor& executor, int64_t count, int64_t grain, const Kernel& kernel) {
  if constexpr (Executor::kRunsBlocks) {
    executor.for_each(count, kernel);
  } else {
    executor.for_each_wide(count, grain, kernel);
  }
}

template <int kRows, bool kBackward, class Executor>
void run_heads(Executor& executor, Workspace workspace, const mmv_self_attention_args& args) {
  if (args.first < 0 || args.count < 0 || args.first + args.count > args.length) {
    throw std::invalid_argument("first and count must lie within length");
  }
  Heads<kRows, kBackward> heads{args, {args.seed, args.chance}};
  heads.slices = args.count && args.channels ? lesser(kMaxSlices, heads.count()) : 0;
  heads.scratch = workspace.take<Lanes>(heads.slices * heads.scratch_size());
  workspace.require();
  on_widest_vectors(executor, heads.slices, 1, heads);
}

template <bool kBackward, class Executor>
void launch_heads(Executor& executor, Workspace workspace, const mmv_self_attention_args& args) {
  if constexpr (!Executor::kRunsBlocks) {
    if (executor.has_avx512()) return run_heads<8, kBackward>(executor, workspace, args);
  }
  run_heads<6, kBackward>(executor, workspace, args);
}

template <class Executor>
void launch_self_attend(Executor& executor, Workspace workspace, mmv_self_attention_args& args) {
  launch_heads<false>(executor, workspace, args);
}

template <class Executor>
void launch_self_attend_backward(Executor& executor, Workspace workspace,
                                 mmv_self_attention_args& args) {
  launch_heads<true>(executor, workspace, args);
}

template <class Executor>
void launch_drop(Executor& executor, Workspace, const mmv_dropout_args& args) {
  const DropoutMask mask(args.seed, args.chance);
  const int64_t grain = divide_up(1 << 16, args.columns + 1);
  on_widest_vectors(executor, args.rows, grain, [args, mask](int64_t number) {
    const RowMask row = mask.row(number);
    const float* values = args.values + number * args.columns;
    float* output = args.output + number * args.columns;
    for (int64_t at = 0; at < args.columns; ++at)
      output[at] = values[at] * row.factor(uint32_t(at));
  });
}

}  // namespace
}  // namespace mmvoxel
#endif

MMV_LAUNCH_ON_CPU(self_attend)
MMV_LAUNCH_ON_CPU(self_attend_backward)
MMV_LAUNCH_ON_CPU(drop)
