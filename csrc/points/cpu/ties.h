// Gives ties mmcv's order on the CPU, by passing points through its heap in the order of their
// rows.
//
// Centres that lie together let in nearly the same points, so sixteen go at once, one in each lane.
// The tree lists those points. A node waits for its lowest row's turn, and is opened only if the
// heaps, which have tightened by then, could still take a point in its box.
#pragma once

#include <atomic>

#include "points/build_forest.h"
#include "points/nearest.h"
#include "runtime/cpu/executor.h"

namespace mmvoxel {
namespace cpu {

// One place of each lane's heap.
struct alignas(64) HeapLanes {
  static constexpr int kStep = 3 * kFan;
  uint32_t scores[kFan], rows[kFan];
  uint32_t is_reached[kFan];  // by the entry that is sinking: all bits, or none
};

class Heaps {
 public:
  Heaps(HeapLanes* places, int64_t k) : places_(places), k_(k) {}

  Slots of(int lane) const {
    uint32_t* words = reinterpret_cast<uint32_t*>(places_) + lane;
    return {words, words + kFan, k_, HeapLanes::kStep};
  }
  const uint32_t* limits() const { return places_->scores; }

  void clear(uint32_t cap, int lanes) const {
    for (int64_t at = 0; at < k_; ++at) {
      MMV_EACH_LANE(lane) {
        places_[at].scores[lane] = lane < lanes ? cap : 0, places_[at].rows[lane] = kNone;
      }
    }
  }

  // As Slots::sink, in the lanes that `entry` marks. Vectors visit every place, and scalars a path.
  void sink(const HeapLanes& entry, int64_t size) const {
    uint32_t lanes = 0;
    MMV_EACH_LANE(lane) lanes |= entry.is_reached[lane] & 1u << lane;
    if (size > 3 * count_bits(lanes) * bits_to_hold(size)) {
      for (; lanes; lanes &= lanes - 1) {
        const int lane = lowest_bit(lanes);
        of(lane).sink(rank_of(entry.scores[lane], entry.rows[lane]), 0, size, kScoreBits);
      }
      return;
    }
    MMV_EACH_LANE(lane) places_->is_reached[lane] = entry.is_reached[lane];
    int64_t at = 0;
    for (; 2 * at + 2 < size; ++at) {
      sink_past<true>(entry, places_[at], places_[2 * at + 1], places_[2 * at + 2]);
    }
    if (2 * at + 1 < size) {
      HeapLanes absent;
      sink_past<false>(entry, places_[at], places_[2 * at + 1], absent), ++at;
    }
    for (; at < size; ++at) settle(entry, places_[at]);
  }

  void sort() const {
    for (int64_t size = k_ - 1; size > 0; --size) {
      HeapLanes last = places_[size];
      MMV_EACH_LANE(lane) last.is_reached[lane] = kNone;
      places_[size] = places_[0];
      sink(last, size);
    }
  }

 private:
  static uint32_t choose(uint32_t mask, uint32_t yes, uint32_t no) {
    return (yes & mask) | (no & ~mask);
  }
  static uint32_t is_above(uint32_t a, uint32_t b) { return -uint32_t(int32_t(a) > int32_t(b)); }

  template <bool kHasRight>
  static void sink_past(const HeapLanes& __restrict entry, HeapLanes& __restrict own,
                        HeapLanes& __restrict left, HeapLanes& __restrict right) {
    MMV_EACH_LANE(lane) {
      const uint32_t turns = kHasRight ? is_above(right.scores[lane], left.scores[lane]) : 0;
      const uint32_t score = choose(turns, kHasRight ? right.scores[lane] : 0, left.scores[lane]);
      const uint32_t row = choose(turns, kHasRight ? right.rows[lane] : 0, left.rows[lane]);
      const uint32_t is_here = own.is_reached[lane], stays = is_above(entry.scores[lane], score);
      own.scores[lane] =
          choose(is_here, choose(stays, entry.scores[lane], score), own.scores[lane]);
      own.rows[lane] = choose(is_here, choose(stays, entry.rows[lane], row), own.rows[lane]);
      left.is_reached[lane] = is_here & ~stays & ~turns;
      right.is_reached[lane] = is_here & ~stays & turns;
    }
  }

  static void settle(const HeapLanes& __restrict entry, HeapLanes& __restrict own) {
    MMV_EACH_LANE(lane) {
      own.scores[lane] = choose(own.is_reached[lane], entry.scores[lane], own.scores[lane]);
      own.rows[lane] = choose(own.is_reached[lane], entry.rows[lane], own.rows[lane]);
    }
  }

  HeapLanes* places_;
  int64_t k_;
};

// Rows that wait for their turn: a bit for each, and a bit for each word that has any. All bits are
// clear between uses.
struct RowQueue {
  uint64_t *rows, *words;

  static int64_t words_for(int64_t count) { return divide_up(count, 64) + 1; }

  void add(uint32_t row) const {
    rows[row / 64] |= uint64_t(1) << row % 64;
    words[row / 4096] |= uint64_t(1) << row / 64 % 64;
  }

  // `visit` may add higher rows.
  template <class Visit>
  void drain(RowRange span, const Visit& visit) const {
    for (uint32_t block = span.start / 4096; block <= span.end / 4096; ++block) {
      while (words[block]) {
        const uint32_t word = 64 * block + __builtin_ctzll(words[block]);
        while (rows[word]) {
          const uint32_t row = 64 * word + __builtin_ctzll(rows[word]);
          rows[word] &= rows[word] - 1;
          visit(row);
        }
        words[block] &= words[block] - 1;
      }
    }
  }
};

// Up to sixteen centres of one sample.
class TiedCentres {
 public:
  TiedCentres(const NearestSearch& job, const Forest& forest, const uint32_t* places, Heaps heaps,
              RowQueue queue)
      : job_(job), forest_(forest), places_(places), heaps_(heaps), queue_(queue) {}

  void replay(const uint32_t* centres, int count, int64_t sample) {
    span_ = {forest_.starts[sample], 0}, bounds_ = Box::empty();
    for (int lane = 0; lane < kFan; ++lane) {
      const uint32_t centre = centres[lesser(lane, count - 1)];
      centres_.set(lane, Position::of(job_.args.centres, centre));
      bounds_.include({centres_[lane], centres_[lane]});
      span_.end = greater(span_.end, job_.tie_ends[centre]);
    }
    heaps_.clear(job_.cap(), count);
    // So many of the first rows get in that the tree would save nothing.
    const uint32_t first_listed = lesser(span_.start + kFirstRows, span_.end);
    for (uint32_t row = span_.start; row < first_listed; ++row) offer(row);
    if (first_listed < span_.end) offer_listed(sample, first_listed);
    heaps_.sort();
    for (int lane = 0; lane < count; ++lane)
      job_.write(centres[lane], heaps_.of(lane), span_.start);
  }

 private:
  static constexpr uint32_t kFirstRows = 2048;

  void offer(uint32_t row) const {
    const Position point = Position::of(job_.args.points, row);
    HeapLanes entry;
    uint32_t any = 0;
    MMV_EACH_LANE(lane) {
      entry.scores[lane] = ByDistance{centres_[lane]}.of_point(point), entry.rows[lane] = row;
      any |= entry.is_reached[lane] = -uint32_t(entry.scores[lane] < heaps_.limits()[lane]);
    }
    if (any) heaps_.sink(entry, job_.args.k);
  }

  bool reaches(const Box& box) const {
    uint32_t any = 0;
    MMV_EACH_LANE(lane) any |= ByDistance{centres_[lane]}.of_box(box, 0) < heaps_.limits()[lane];
    return any;
  }

  // Queues the children whose lowest row is in `rows`, and that may be near enough.
  template <class Node>
  void open(const Node& node, RowRange rows) const {
    uint32_t limit = 0, lanes = 0;
    MMV_EACH_LANE(lane) limit = greater(limit, heaps_.limits()[lane]);
    const auto apart = [](float low, float high, float own_low, float own_high) {
      return greater(greater(low - own_high, own_low - high), 0.f);
    };
    MMV_EACH_LANE(lane) {
      const Box box = node.box(lane);
      const float least =
          squared_length(apart(box.low.x, box.high.x, bounds_.low.x, bounds_.high.x),
                         apart(box.low.y, box.high.y, bounds_.low.y, bounds_.high.y),
                         apart(box.low.z, box.high.z, bounds_.low.z, bounds_.high.z));
      const bool is_due = (node.rows[lane] >= rows.start) & (node.rows[lane] < rows.end);
      lanes |= uint32_t(is_due & (same_bits<uint32_t>(least) < limit)) << lane;
    }
    for (; lanes; lanes &= lanes - 1) queue_.add(node.rows[lowest_bit(lanes)]);
  }

  void offer_listed(int64_t sample, uint32_t first_listed) const {
    const int root = forest_.root_level(sample);
    int64_t first_nodes[kMaxLevels];
    for (int level = 0; level <= root; ++level)
      first_nodes[level] = forest_.first_node(level, sample);
    open(forest_.branch(first_nodes[root]), span_);
    // A row stands for the highest node whose lowest row it is, and then for each one below that.
    queue_.drain(span_, [&](uint32_t row) {
      const int64_t place = places_[row] - span_.start;
      const auto branch = [&](int level) -> const Branch& {
        return forest_.branch(first_nodes[level] + whole_nodes(place, level));
      };
      const auto lane_in = [&](int level) { return int(whole_nodes(place, level - 1) % kFan); };
      int level = 0;
      while (level < root && branch(level + 1).rows[lane_in(level + 1)] == row) ++level;
      for (; level > 0; --level) {
        if (!reaches(branch(level).box(lane_in(level)))) return;
        if (level > 1) open(branch(level - 1), {row + 1, span_.end});
        if (level == 1) {
          const Leaf& leaf = forest_.leaves[first_nodes[0] + place / kFan];
          open(leaf, {greater(row + 1, first_listed), span_.end});
        }
      }
      if (row >= first_listed) offer(row);
    });
  }

  const NearestSearch job_;
  const Forest& forest_;
  const uint32_t* places_;
  Heaps heaps_;
  RowQueue queue_;
  Positions centres_;
  Box bounds_;
  RowRange span_;
};

// Takes its arrays when it is made, and runs once the centres are sorted and searched.
class TieBreaker {
 public:
  TieBreaker(Executor& executor, Workspace& workspace, const NearestSearch& job)
      : executor_(executor),
        job_(job),
        sorter_(executor, workspace, job.args.centres, job.samples.centres),
        workers_(lesser(executor.threads(), divide_up(job.args.centre_count, kFan))),
        row_words_(RowQueue::words_for(job.args.point_count)),
        queue_words_(round_up(row_words_ + RowQueue::words_for(row_words_), 8)),
        places_(workspace.take<uint32_t>(job.args.point_count)),
        twins_(workspace.take<uint32_t>(job.args.centre_count)),
        queues_(workspace.take<uint64_t>(workers_ * queue_words_)),
        heaps_(workspace.take<HeapLanes>(workers_ * job.args.k)) {}

  const uint32_t* sort_centres() {
    sorter_.sort();
    return sorter_.sorted_rows();
  }

  void run(const Forest& forest, const uint32_t* sorted_points) {
    const mmv_nearest_points_args& args = job_.args;
    uint32_t* const tied = sorter_.sorted_rows();
    const int64_t count = keep_distinct_ties(tied);
    if (count == 0) return;
    for (uint32_t place = 0; place < args.point_count; ++place)
      places_[sorted_points[place]] = place;
    std::fill_n(queues_, workers_ * queue_words_, 0);
    std::atomic<int64_t> next{0};
    executor_.for_each_wide(workers_, 1, [&](int64_t worker) {
      uint64_t* const words = queues_ + worker * queue_words_;
      TiedCentres group(job_, forest, places_, {heaps_ + worker * args.k, args.k},
                        {words, words + row_words_});
      const auto sample_at = [&](int64_t at) { return job_.samples.centres.sample_of(tied[at]); };
      for (int64_t from; (from = next.fetch_add(kFan)) < count;) {
        for (int64_t to = from, end = lesser(from + kFan, count); from < end; from = to) {
          const int64_t sample = sample_at(from);
          while (to < end && sample_at(to) == sample) ++to;
          group.replay(tied + from, int(to - from), sample);
        }
      }
    });
    executor_.for_each(args.centre_count, [&](int64_t centre) {
      if (twins_[centre] == kNone) return;
      const Slots own = job_.results_of(centre), twin = job_.results_of(twins_[centre]);
      std::copy_n(twin.rows, args.k, own.rows);
    });
  }

 private:
  // A centre that repeats the one before it along the curve has the same results: it is a twin.
  int64_t keep_distinct_ties(uint32_t* centres) const {
    const auto is_same = [&](uint32_t a, uint32_t b) {
      const Parts& parts = job_.samples.centres;
      return !memcmp(job_.args.centres + 3 * int64_t(a), job_.args.centres + 3 * int64_t(b),
                     sizeof(Position)) &&
             parts.sample_of(a) == parts.sample_of(b);
    };
    std::fill_n(twins_, job_.args.centre_count, kNone);
    int64_t count = 0;
    for (int64_t at = 0; at < job_.args.centre_count; ++at) {
      const uint32_t centre = centres[at];
      if (job_.tie_ends[centre] == 0) continue;
      if (count && is_same(centre, centres[count - 1])) {
        twins_[centre] = centres[count - 1];
      } else {
        centres[count++] = centre;
      }
    }
    return count;
  }

  Executor& executor_;
  NearestSearch job_;
  CurveSorter<Executor> sorter_;
  int64_t workers_, row_words_, queue_words_;
  uint32_t* places_;  // of each point, along the curve
  uint32_t* twins_;   // of each centre, or kNone
  uint64_t* queues_;
  HeapLanes* heaps_;
};

}  // namespace cpu
}  // namespace mmvoxel
