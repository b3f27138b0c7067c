// Greedy non-maximum suppression, a batch of boxes at a time.
//
// A batch's boxes are compared with each other in parallel, one thread picks those to keep, and
// these then suppress the later boxes in parallel. So memory is linear in the boxes, a suppressed
// box is never compared again, and the device is waited for only at the end.
#pragma once

#include "boxes/geometry.h"
#include "runtime/workspace.h"

namespace mmvoxel {

constexpr int kNmsWords = 8, kNmsBatch = 32 * kNmsWords;

template <class Box, class W>
struct NmsBatch {
  const Box* boxes;
  uint32_t* alive;        // [boxes]: 0 once suppressed
  uint32_t* masks;        // [kNmsBatch, kNmsWords]: the boxes of the batch that each suppresses
  int32_t* kept;          // of all batches so far
  uint32_t* kept_before;  // two counts: before this batch, and after it
  W threshold;
  bool inclusive;
  int64_t begin, end;

  MMV_HD bool suppresses(const Box& winner, const Box& other) const {
    const W iou = winner.iou(other);
    return inclusive ? iou >= threshold : iou > threshold;
  }
};

// A box that an earlier batch has suppressed has only its own bit set.
template <class Batch>
struct CompareWithinBatch {
  Batch batch;

  MMV_HD void operator()(int64_t row, int64_t word) const {
    const int64_t i = batch.begin + row, first = batch.begin + 32 * word;
    uint32_t mask = 0;
    if (batch.alive[i]) {
      const auto box = batch.boxes[i];
      for (int64_t j = greater(first, i + 1); j < lesser(first + 32, batch.end); ++j) {
        if (batch.alive[j] && batch.suppresses(box, batch.boxes[j])) mask |= 1u << (j - first);
      }
    } else if (row / 32 == word) {
      mask = 1u << row % 32;
    }
    batch.masks[row * kNmsWords + word] = mask;
  }
};

// No load depends on an earlier choice, so a GPU's lone thread can have many in flight.
template <class Batch>
struct PickWithinBatch {
  Batch batch;

  MMV_HD void operator()(int64_t) const {
    uint32_t removed[kNmsWords] = {}, count = batch.kept_before[0];
    MMV_UNROLL
    for (int word = 0; word < kNmsWords; ++word) {
      for (int bit = 0; bit < lesser<int64_t>(32, batch.end - batch.begin - 32 * word); ++bit) {
        const uint32_t* mask = batch.masks + (32 * word + bit) * kNmsWords;
        const bool is_kept = !((removed[word] | mask[word]) >> bit & 1);
        MMV_UNROLL
        for (int later = word; later < kNmsWords; ++later) {
          removed[later] |= mask[later] & -uint32_t(is_kept);
        }
        if (is_kept) batch.kept[count++] = int32_t(batch.begin + 32 * word + bit);
      }
    }
    batch.kept_before[1] = count;
  }
};

template <class Batch>
struct SuppressLater {
  Batch batch;

  MMV_HD void operator()(int64_t later, int64_t group) const {
    const int64_t j = batch.end + later;
    const uint32_t first = batch.kept_before[0] + 32 * group;
    const uint32_t last = lesser(first + 32, batch.kept_before[1]);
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
  uint32_t* masks = workspace.take<uint32_t>(kNmsBatch * kNmsWords);
  uint32_t* kept_before = workspace.take<uint32_t>(batches + 1);
  workspace.require();
  executor.for_each(args.count,
                    PrepareBoxes<Box, W>{static_cast<const W*>(args.boxes), W(args.offset), boxes});
  executor.fill(alive, 0xff, args.count * sizeof *alive);
  executor.fill(kept_before, 0, sizeof *kept_before);
  for (int64_t at = 0; at < batches; ++at) {
    using Batch = NmsBatch<Box, W>;
    const int64_t begin = at * kNmsBatch, end = lesser(begin + kNmsBatch, args.count);
    const Batch batch{
        boxes, alive, masks, args.kept, kept_before + at, W(args.threshold), args.inclusive != 0,
        begin, end};
    executor.for_each(end - begin, kNmsWords, CompareWithinBatch<Batch>{batch});
    executor.for_each(1, PickWithinBatch<Batch>{batch});
    executor.for_each(args.count - end, kNmsWords, SuppressLater<Batch>{batch});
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
