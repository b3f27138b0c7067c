// Greedy non-maximum suppression, a batch of boxes at a time.
//
// A batch's boxes are compared with each other in parallel, one warp or thread picks those to keep,
// and these then suppress the later boxes in parallel. So memory is linear in the boxes, a
// suppressed box is never compared again, and the device is waited for only at the end.
#pragma once

#include "boxes/geometry.h"
#include "runtime/block.h"
#include "runtime/workspace.h"

namespace mmvoxel {

constexpr int kNmsWords = 8, kNmsBatch = 32 * kNmsWords;
using NmsMask = Pack<uint32_t, kNmsWords>;

template <class Box, class W>
struct NmsBatch {
  const Box* boxes;
  uint32_t* alive;  // [boxes]: 0 once suppressed
  NmsMask* masks;   // [kNmsBatch]: the earlier boxes that would suppress each; picking clears them
  int32_t* kept;    // of all batches so far
  uint32_t* kept_before;  // two counts: before this batch, and after it
  W threshold;
  bool inclusive;
  int64_t begin, end;

  MMV_HD bool suppresses(const Box& winner, const Box& other) const {
    const W iou = winner.iou(other);
    return inclusive ? iou >= threshold : iou > threshold;
  }
};

// A call compares one box with `group` earlier ones of its batch, which share a word.
template <class Batch>
struct CompareWithinBatch {
  Batch batch;
  uint32_t group;

  MMV_HD void operator()(int64_t row, int64_t part) const {
    const int64_t first = part * group, last = lesser(first + group, row);
    if (first >= last || !batch.alive[batch.begin + row]) return;
    const auto box = batch.boxes[batch.begin + row];
    uint32_t mask = 0;
    for (int64_t other = first; other < last; ++other) {
      const int64_t i = batch.begin + other;
      if (batch.alive[i] && batch.suppresses(batch.boxes[i], box)) mask |= 1u << other % 32;
    }
    if (mask) atomic_or(&batch.masks[row].at[first / 32], mask);
  }
};

template <class Batch>
struct PickInTurn {
  Batch batch;

  MMV_HD void operator()(int64_t) const {
    uint32_t kept[kNmsWords] = {}, count = batch.kept_before[0];
    for (int row = 0; row < batch.end - batch.begin; ++row) {
      uint32_t rivals = !batch.alive[batch.begin + row];
      for (int word = 0; word < kNmsWords; ++word) rivals |= batch.masks[row].at[word] & kept[word];
      batch.masks[row] = {};
      if (rivals) continue;
      kept[row / 32] |= 1u << row % 32;
      batch.kept[count++] = int32_t(batch.begin + row);
    }
    batch.kept_before[1] = count;
  }
};

// The same picks by a warp, 32 boxes at a time. A box depends only on earlier ones, so each round
// of votes settles at least one more, and usually all within a few.
template <class Batch>
struct PickByVotes {
  static constexpr int kThreads = kWarpThreads, kResidentBlocks = 1;
  struct Shared {};
  Batch batch;

  MMV_DEVICE void operator()(uint32_t, Shared&) const {
    const int lane = thread_index();
    NmsMask masks[kNmsWords];
    uint32_t alive[kNmsWords], kept[kNmsWords], count = batch.kept_before[0];
    MMV_UNROLL for (int word = 0; word < kNmsWords; ++word) {  // all loads are in flight at once
      const int row = 32 * word + lane;
      masks[word] = batch.masks[row];
      alive[word] = batch.begin + row < batch.end ? batch.alive[batch.begin + row] : 0;
    }
    MMV_UNROLL for (int word = 0; word < kNmsWords; ++word) {
      uint32_t rivals = !alive[word], before;
      MMV_UNROLL for (int done = 0; done < word; ++done) rivals |=
          masks[word].at[done] & kept[done];
      kept[word] = 0;
      do {
        before = kept[word];
        kept[word] = warp_ballot(!(rivals | (masks[word].at[word] & before)));
      } while (kept[word] != before);
      if (before >> lane & 1) {
        batch.kept[count + count_bits(before & ((1u << lane) - 1))] =
            int32_t(batch.begin + 32 * word + lane);
      }
      count += count_bits(before);
      batch.masks[32 * word + lane] = {};
    }
    if (lane == 0) batch.kept_before[1] = count;
  }
};

// A call compares one later box with `group` of those that the batch kept.
template <class Batch>
struct SuppressLater {
  Batch batch;
  uint32_t group;

  MMV_HD void operator()(int64_t later, int64_t part) const {
    const int64_t j = batch.end + later;
    const uint32_t first = batch.kept_before[0] + group * part;
    const uint32_t last = lesser(first + group, batch.kept_before[1]);
    if (first >= last || !atomic_load(batch.alive + j)) return;
    const auto box = batch.boxes[j];
    for (uint32_t at = first; at < last; ++at) {
      if (batch.suppresses(batch.boxes[batch.kept[at]], box)) {
        atomic_min(batch.alive + j, 0);
        return;
      }
    }
  }
};

template <class Box, class W, class Executor>
void suppress(Executor& executor, Workspace& workspace, mmv_nms_args& args) {
  const int64_t batches = divide_up(args.count, kNmsBatch);
  Box* boxes = workspace.take<Box>(args.count);
  uint32_t* alive = workspace.take<uint32_t>(args.count);
  NmsMask* masks = workspace.take<NmsMask>(kNmsBatch);
  uint32_t* kept_before = workspace.take<uint32_t>(batches + 1);
  workspace.require();
  executor.for_each(args.count,
                    PrepareBoxes<Box, W>{static_cast<const W*>(args.boxes), W(args.offset), boxes});
  executor.fill(alive, 0xff, args.count * sizeof *alive);
  executor.fill(kept_before, 0, sizeof *kept_before);
  executor.fill(masks, 0, kNmsBatch * sizeof *masks);
  for (int64_t at = 0; at < batches; ++at) {
    using Batch = NmsBatch<Box, W>;
    const int64_t begin = at * kNmsBatch, end = lesser(begin + kNmsBatch, args.count);
    const Batch batch{
        boxes, alive, masks, args.kept, kept_before + at, W(args.threshold), args.inclusive != 0,
        begin, end};
    // A GPU gets a thread for each pair, until there are more pairs than it takes to fill it.
    const auto group_for = [](int64_t boxes) {
      return Executor::kRunsBlocks ? uint32_t(lesser<int64_t>(1 + boxes / 4096, 32)) : 32;
    };
    const uint32_t within = group_for(0), later = group_for(args.count - end);
    executor.for_each(end - begin, divide_up(end - begin, within),
                      CompareWithinBatch<Batch>{batch, within});
    if constexpr (Executor::kRunsBlocks) {
      executor.for_each_block(1, PickByVotes<Batch>{batch});
    } else {
      executor.for_each(1, PickInTurn<Batch>{batch});
    }
    executor.for_each(args.count - end, divide_up(kNmsBatch, later),
                      SuppressLater<Batch>{batch, later});
  }
  uint32_t kept_count = 0;
  executor.read(&kept_count, kept_before + batches, sizeof kept_count);
  args.kept_count = kept_count;
}

template <class Executor>
void launch_nms(Executor& executor, Workspace workspace, mmv_nms_args& args) {
  with_box_dtype(args.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    if (args.rotated) return suppress<RotatedBox<W>, W>(executor, workspace, args);
    suppress<UprightBox<W>, W>(executor, workspace, args);
  });
}

}  // namespace mmvoxel
