// Each group's largest or least value, and where it is, with no sort.
#include "runtime/launch.h"
#include "runtime/scalars.h"

namespace mmvoxel {

template <class T>
struct Contest {
  using W = Wide<T>;
  mmv_extremes_args args;

  MMV_HD W sign() const { return args.finds_least ? -1 : 1; }
  MMV_HD W worst() const { return -same_bits<float>(kFloatInfinity); }
  MMV_HD const T* values(int64_t outer, int64_t place) const {
    return static_cast<const T*>(args.values) + (outer * args.length + place) * args.inner;
  }

  // Where the results of an element's group begin, or -1.
  MMV_HD int64_t results(int64_t outer, int64_t place, int64_t inner) const {
    const int64_t* strides = args.index_strides;
    const int64_t group = load_index(args.index, args.index_dtype,
                                     outer * strides[0] + place * strides[1] + inner * strides[2]);
    if (!expect(is_below(group, args.groups), "an index names a group that does not exist")) {
      return -1;
    }
    return (outer * args.groups + group) * args.inner;
  }
};

// An element takes its group's slot from any that it beats, so the order does not matter.
template <class T>
struct Challenge : Contest<T> {
  MMV_HD void operator()(int64_t row, int64_t inner) const {
    const int64_t outer = uint32_t(row) / uint32_t(this->args.length);
    const uint64_t place = row - outer * this->args.length;
    const auto score = [&](int64_t at) {
      return this->sign() * widen(this->values(outer, at)[inner]);
    };
    const int64_t results = this->results(outer, place, inner);
    const auto own = score(place);
    if (results < 0 || !(own > this->worst())) return;
    uint64_t* const slot = reinterpret_cast<uint64_t*>(this->args.winners) + results + inner;
    for (uint64_t holder = atomic_load(slot);;) {
      if (int64_t(holder) >= 0 &&
          !(own > score(holder) || (own == score(holder) && place < holder))) {
        return;
      }
      const uint64_t found = atomic_swap_if(slot, holder, place);
      if (found == holder) return;
      holder = found;
    }
  }
};

template <class T>
struct AnnounceWinners : Contest<T> {
  MMV_HD void operator()(int64_t row, int64_t inner) const {
    const mmv_extremes_args& args = this->args;
    const int64_t at = row * args.inner + inner, winner = args.winners[at];
    const int64_t outer = uint32_t(row) / uint32_t(args.groups);
    static_cast<T*>(args.extremes)[at] = winner < 0 ? T{} : this->values(outer, winner)[inner];
    if (winner < 0) args.winners[at] = args.length;
  }
};

// A CPU's task owns some of the groups, and goes through the elements in order.
template <class T>
struct ContestInOrder : Contest<T> {
  int64_t parts;

  void operator()(int64_t task) const {
    const mmv_extremes_args& args = this->args;
    const int64_t outer = task / parts, part = task % parts;
    const int64_t from = (outer * args.groups + args.groups * part / parts) * args.inner;
    const int64_t to = (outer * args.groups + args.groups * (part + 1) / parts) * args.inner;
    T* __restrict extremes = static_cast<T*>(args.extremes);
    int64_t* __restrict winners = args.winners;
    const Wide<T> sign = this->sign();
    for (int64_t at = from; at < to; ++at) {
      store(extremes[at], sign * this->worst());
      winners[at] = args.length;
    }
    const int64_t width = args.index_strides[2] == 0 ? args.inner : 1;  // with one group
    for (int64_t place = 0; place < args.length; ++place) {
      const T* __restrict values = this->values(outer, place);
      for (int64_t first = 0; first < args.inner; first += width) {
        const int64_t results = this->results(outer, place, first);
        if (results < from || results >= to) continue;
        for (int64_t inner = first; inner < first + width; ++inner) {
          const T value = values[inner], best = extremes[results + inner];
          const int64_t wins = -int64_t(sign * widen(value) > sign * widen(best));
          extremes[results + inner] = wins ? value : best;
          winners[results + inner] ^= (winners[results + inner] ^ place) & wins;
        }
      }
    }
    for (int64_t at = from; at < to; ++at) {
      extremes[at] = winners[at] == args.length ? T{} : extremes[at];
    }
  }
};

template <class T, class Executor>
void hold_contest(Executor& executor, const mmv_extremes_args& args) {
  if constexpr (Executor::kRunsBlocks) {
    executor.fill(args.winners, 0xff, args.outer * args.groups * args.inner * sizeof(int64_t));
    executor.for_each(args.outer * args.length, args.inner, Challenge<T>{{args}});
    executor.for_each(args.outer * args.groups, args.inner, AnnounceWinners<T>{{args}});
  } else {
    // Every task reads every index, which is only worth it if an index serves many values.
    const bool is_wide = args.index_strides[2] == 0 && args.inner >= 8 && args.length > 256;
    const int64_t parts = is_wide ? executor.threads() : 1;
    executor.for_each_task(args.outer * parts, ContestInOrder<T>{{args}, parts});
  }
}

template <class Executor>
void launch_find_extremes(Executor& executor, Workspace, mmv_extremes_args& args) {
  if (args.outer * greater(args.length, args.groups) > 1 << 30) {
    throw std::length_error("the rows or the groups pass the limit of 2^30; use fewer");
  }
  with_dtype(args.dtype,
             [&](auto element) { hold_contest<Plain<decltype(element)>>(executor, args); });
}

}  // namespace mmvoxel

MMV_LAUNCH(find_extremes)
