// The one walk that finds nearest points and points in a region, and the lists that it fills.
//
// A measure scores each lane of a node: a point's own score, or a bound on those below a child.
// A list keeps the k points with the lowest score, and among equals the lowest row. Nearest points
// score their squared distance, whose bits rise with it; points in a region score their row.
#pragma once

#include "points/tree.h"

namespace mmvoxel {

MMV_HD uint64_t rank_of(uint32_t score, uint32_t row) { return uint64_t(score) << 32 | row; }
MMV_HD uint32_t score_in(uint64_t rank) { return uint32_t(rank >> 32); }

// Hands out a branch's lanes by rising score, but for the lowest four bits.
struct LaneQueue {
  alignas(64) uint32_t scores[kFan];

  // The next lane whose score may be within the limit, or -1. `floor` starts at 0. It is kept
  // apart, since padding it to a line would double the stack that a GPU's thread needs.
  MMV_HD int pop(uint32_t limit, uint32_t& floor) const {
    uint32_t step = kNone;  // those that were handed out wrap around
    MMV_EACH_LANE(lane) step = lesser(step, ((scores[lane] & ~(kFan - 1u)) | lane) - floor);
    const uint64_t key = uint64_t(floor) + step;
    floor = uint32_t(key + 1);
    return key > (limit | (kFan - 1)) ? -1 : int(key % kFan);
  }
};

template <class Measure, class List>
MMV_HD void search(const Forest& forest, int64_t sample, const Measure& measure, List& list) {
  const auto visit_leaf = [&](int64_t number) {
    const Leaf& leaf = forest.leaves[forest.first_node(0, sample) + number];
    alignas(64) uint32_t scores[kFan];
    const uint32_t limit = list.limit();
    uint32_t lanes = 0;
    MMV_EACH_LANE(lane) {
      scores[lane] = measure.of_point(leaf.points[lane], leaf.rows[lane]);
      lanes |= uint32_t(scores[lane] <= limit) << lane;
    }
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const uint64_t rank = rank_of(scores[lane], leaf.rows[lane]);
      if (list.wants(rank, leaf.box(lane))) list.add(rank, leaf.points[lane]);
    }
  };
  const int root = forest.root_level(sample);
  if (forest.size(sample) == 0) return;
  if (root == 0) return visit_leaf(0);

  LaneQueue queues[kMaxLevels];
  uint32_t floors[kMaxLevels];
  const Branch* path[kMaxLevels];
  const auto open = [&](int level, int64_t number) {
    const Branch& branch =
        *(path[level] = &forest.branch(forest.first_node(level, sample) + number));
    LaneQueue& queue = queues[level];
    floors[level] = 0;
    MMV_EACH_LANE(lane) queue.scores[lane] = measure.of_box(branch.box(lane), branch.rows[lane]);
  };
  int64_t number = 0;  // of the open branch, within its sample and level
  open(root, 0);
  for (int level = root; level <= root;) {
    const int lane = queues[level].pop(list.limit(), floors[level]);
    if (lane < 0) {
      ++level, number /= kFan;
    } else if (list.wants(rank_of(queues[level].scores[lane], path[level]->rows[lane]),
                          path[level]->box(lane))) {
      level == 1 ? visit_leaf(number * kFan + lane) : open(--level, number = number * kFan + lane);
    }
  }
}

// The bits of a rank that a heap compares.
constexpr uint64_t kAllBits = ~uint64_t(0), kScoreBits = kAllBits << 32;

// One centre's rows of the outputs. Where the score is the row, they are the same array.
struct Slots {
  uint32_t *scores, *rows;
  int64_t k;
  int step = 1;

  MMV_HD uint64_t get(int64_t at) const { return rank_of(scores[at * step], rows[at * step]); }
  MMV_HD void set(int64_t at, uint64_t rank) const {
    scores[at * step] = score_in(rank);
    rows[at * step] = uint32_t(rank);
  }

  // Puts a rank at the top of a heap, and lets it sink. Only `compared` bits count. It takes the
  // left of equal children and sinks past an equal, which decides the order of mmcv's ties.
  MMV_HD void sink(uint64_t rank, int64_t at, int64_t size, uint64_t compared) const {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
      if (child + 1 < size) child += (get(child + 1) & compared) > (get(child) & compared);
      if ((rank & compared) > (get(child) & compared)) break;
      set(at, get(child));
    }
    set(at, rank);
  }

  MMV_HD void sort_heap(int64_t size, uint64_t compared) const {
    while (--size > 0) {
      const uint64_t last = get(size);
      set(size, get(0));
      sink(last, 0, size, compared);
    }
  }
};

// What both lists keep track of. They admit only scores under the cap.
struct ListState {
  Slots slots;
  uint32_t cap;
  uint64_t worst = rank_of(cap, 0);
  uint32_t least_left_out = kNone;  // of the scores that could tie with the last one kept
  int64_t size = 0;

  MMV_HD uint32_t limit() const { return score_in(worst); }
  MMV_HD void leave_out(uint64_t rank) { least_left_out = lesser(least_left_out, score_in(rank)); }
  MMV_HD bool wants(uint64_t rank, const Box&) {
    if (rank >= worst) leave_out(rank);
    return rank < worst;
  }
  MMV_HD void pad() const {
    for (int64_t at = size; at < slots.k; ++at) slots.set(at, rank_of(cap, kNone));
  }
};

// Inserts with no branch and no index that depends on the data, so a CPU uses its vectors and a GPU
// its registers. An Entry is a rank, or an int32_t where the score is the row.
template <class Entry, int kLength>
struct ShortList : ListState {
  static constexpr int kShift = sizeof(Entry) == 8 ? 0 : 32;
  alignas(32) Entry entries[kLength + 1];  // the worst first; after k of them, each is below all

  MMV_HD ShortList(Slots slots, uint32_t cap) : ListState{slots, cap} {
    MMV_UNROLL
    for (int at = 0; at <= kLength; ++at) entries[at] = at < slots.k ? Entry(worst >> kShift) : -1;
  }

  MMV_HD void add(uint64_t rank, Position) {
    const Entry entry = Entry(rank >> kShift);
    leave_out(worst);
    worst = uint64_t(greater(entries[1], entry)) << kShift;
    MMV_UNROLL
    for (int at = 0; at < kLength; ++at) {
      entries[at] = greater(entries[at + 1], lesser(entries[at], entry));
    }
    ++size;
  }

  MMV_HD void finish() {
    size = lesser(size, slots.k);
    MMV_UNROLL
    for (int at = 0; at < kLength; ++at) {
      const uint64_t rank = kShift ? rank_of(entries[at], entries[at]) : entries[at];
      if (at < slots.k) slots.set(slots.k - 1 - at, rank);
    }
    pad();
  }
};

// A heap in the outputs, once they are full.
struct LongList : ListState {
  MMV_HD LongList(Slots slots, uint32_t cap) : ListState{slots, cap} {}

  MMV_HD void add(uint64_t rank, Position) {
    if (size == slots.k) {
      leave_out(worst);
      slots.sink(rank, 0, size, kAllBits);
    } else {
      slots.set(size++, rank);
      if (size == slots.k) make_heap();
    }
    if (size == slots.k) worst = slots.get(0);
  }

  MMV_HD void make_heap() const {
    for (int64_t at = size / 2; at-- > 0;) slots.sink(slots.get(at), at, size, kAllBits);
  }

  MMV_HD void finish() const {
    if (size < slots.k) make_heap();
    slots.sort_heap(size, kAllBits);
    pad();
  }
};

}  // namespace mmvoxel
