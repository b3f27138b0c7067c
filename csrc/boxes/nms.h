// Greedy non-maximum suppression.
//
// A CPU compares each box with the kept boxes near it. A GPU compares all the pairs of a batch of
// boxes, and then one warp picks those to keep. These suppress what they can of each later batch.
#pragma once

#include "boxes/plane_grid.h"
#include "runtime/block.h"
#include "runtime/workspace.h"

namespace mmvoxel {

// The bits of 128 boxes, which one instruction loads.
using NmsBits = Pack<uint32_t, 4>;
constexpr int kNmsBits = 128, kMostInBatch = 16384;

template <class Box, class W>
struct Suppression {
  mmv_nms_args args;
  Box* boxes;
  uint32_t* alive;  // 0 once an earlier batch has suppressed it

  MMV_HD bool is_too_much(W iou) const {
    return args.inclusive ? iou >= W(args.threshold) : iou > W(args.threshold);
  }
  MMV_HD bool suppresses(const Box& winner, const Box& other) const {
    return is_too_much(winner.iou(other));
  }
  MMV_HD int64_t& kept_count() const { return args.kept[args.count]; }

  // Prepares a box and its slot, or the last slot.
  MMV_HD void operator()(int64_t i) const {
    args.kept[i] = 0;
    if (i == args.count) return;
    const W* row = static_cast<const W*>(args.boxes) + i * args.columns;
    boxes[i] = Box::from(row, args.layout, W(args.offset));
    alive[i] = 1;
  }
};

template <class Box, class W>
void suppress_near(const Suppression<Box, W> job) {
  BoxSet<Box> kept(job.boxes, job.args.count, !job.is_too_much(0));
  for (int32_t box = 0; box < job.args.count; ++box) {
    int32_t suppressor = box;
    for (int64_t at = 0, count = kept.find_near(box); at < count; ++at) {
      const int32_t other = kept.found()[at];
      if (other < suppressor && job.suppresses(job.boxes[other], job.boxes[box])) {
        suppressor = other;
        if (!job.args.suppressors) break;
      }
    }
    if (job.args.suppressors) job.args.suppressors[box] = suppressor;
    if (suppressor != box) continue;
    kept.add(box);
    job.args.kept[job.kept_count()++] = box;
  }
}

struct NmsBatch {
  int64_t begin, rows, packs;
  // [rows, packs]. In its own word, a box has the earlier boxes that would suppress it. In later
  // words, it has those that it would suppress. The packs before its own are not used.
  NmsBits* masks;
};

// A call compares one box of the batch with 32 that earlier batches kept.
template <class Job>
struct SuppressByKept {
  Job job;
  NmsBatch batch;

  MMV_HD void operator()(int64_t part, int64_t row) const {
    const int64_t first = 32 * part, last = lesser(first + 32, job.kept_count());
    if (first >= last || !atomic_load(job.alive + batch.begin + row)) return;
    const auto box = job.boxes[batch.begin + row];
    for (int64_t at = first; at < last; ++at) {
      if (job.suppresses(job.boxes[job.args.kept[at]], box)) {
        return void(atomic_min(job.alive + batch.begin + row, 0));
      }
    }
  }
};

// A call fills one word. Adjacent threads read the same 32 boxes.
template <class Job>
struct CompareWithinBatch {
  Job job;
  NmsBatch batch;

  MMV_HD void operator()(int64_t word, int64_t row) const {
    if (word / 4 < row / kNmsBits) return;
    const bool is_own = word == row / 32;
    const bool is_needed = word >= row / 32 && job.alive[batch.begin + row];
    const int64_t last = is_needed ? lesser(32 * word + 32, is_own ? row : batch.rows) : 0;
    const auto* boxes = job.boxes + batch.begin;
    const auto box = boxes[row];
    uint32_t mask = 0;
    for (int64_t at = 32 * word; at < last; ++at) {
      auto earlier = box, later = box;
      if (is_own) {
        earlier = boxes[at];
      } else {
        later = boxes[at];
      }
      mask |= uint32_t(job.suppresses(earlier, later)) << at % 32;
    }
    batch.masks[row * batch.packs + word / 4].at[word % 4] = mask;
  }
};

// Settles 32 boxes at a time. Each depends only on earlier ones, so a round of votes settles at
// least one more, and usually all within a few.
struct PickByVotes {
  static constexpr int kThreads = kWarpThreads, kResidentBlocks = 1;
  struct Shared {
    NmsBits suppressed[kMostInBatch / kNmsBits];  // only lane p % 32 touches pack p
  };
  NmsBatch batch;
  const uint32_t* alive;
  int64_t *kept, *kept_count;

  MMV_DEVICE void operator()(uint32_t, Shared& shared) const {
    const int lane = thread_index();
    int64_t count = warp_max(lane ? 0 : int32_t(*kept_count));
    for (int pack = lane; pack < batch.packs; pack += kThreads) shared.suppressed[pack] = {};
    for (int word = 0; 32 * word < batch.rows; ++word) {
      const int row = 32 * word + lane, own_pack = word / 4;
      const NmsBits* masks = batch.masks + 32 * word * batch.packs;
      const bool exists = row < batch.rows;
      const uint32_t rivals = exists ? masks[lane * batch.packs + own_pack].at[word % 4] : 0;
      const bool is_alive = exists && alive[batch.begin + row];
      const uint32_t suppressed =
          warp_max(lane == own_pack % kThreads ? int32_t(shared.suppressed[own_pack].at[word % 4])
                                               : INT32_MIN);
      uint32_t picks = 0, before;
      do {
        before = picks;
        picks = warp_ballot(is_alive && !(suppressed >> lane & 1) && !(rivals & before));
      } while (picks != before);
      if (picks >> lane & 1)
        kept[count + count_bits(picks & ((1u << lane) - 1))] = batch.begin + row;
      count += count_bits(picks);
      const int next_pack = own_pack + ((lane - own_pack) & (kThreads - 1));
      for (int pack = next_pack; picks && pack < batch.packs; pack += kThreads) {
        add_masks(masks + pack, picks, shared.suppressed[pack]);
      }
    }
    if (lane == 0) *kept_count = count;
  }

  MMV_DEVICE void add_masks(const NmsBits* masks, uint32_t picks, NmsBits& suppressed) const {
    NmsBits loaded[32], sum = suppressed;
    MMV_UNROLL for (int row = 0; row < 32; ++row) {  // all loads are in flight at once
      loaded[row] = {};
      if (picks >> row & 1) loaded[row] = masks[row * batch.packs];
    }
    MMV_UNROLL for (int row = 0; row < 32; ++row) {
      MMV_UNROLL for (int word = 0; word < 4; ++word) sum.at[word] |= loaded[row].at[word];
    }
    suppressed = sum;
  }
};

template <class Box, class W, class Executor>
void suppress(Executor& executor, Workspace& workspace, const mmv_nms_args& args) {
  using Job = Suppression<Box, W>;
  const Job job{args, workspace.take<Box>(args.count), workspace.take<uint32_t>(args.count)};
  const int64_t most = Executor::kRunsBlocks ? lesser(args.batch, args.count) : 0;
  NmsBits* masks = workspace.take<NmsBits>(most * divide_up(most, kNmsBits));
  workspace.require();
  executor.for_each(args.count + 1, job);
  if (!Executor::kRunsBlocks || args.suppressors) return suppress_near(job);
  if constexpr (Executor::kRunsBlocks) {
    for (int64_t begin = 0; begin < args.count; begin += most) {
      const int64_t rows = lesser(most, args.count - begin);
      const NmsBatch batch{begin, rows, divide_up(rows, kNmsBits), masks};
      executor.for_each(divide_up(begin, 32), rows, SuppressByKept<Job>{job, batch});
      executor.for_each(4 * batch.packs, rows, CompareWithinBatch<Job>{job, batch});
      executor.for_each_block(1, PickByVotes{batch, job.alive, args.kept, args.kept + args.count});
    }
  }
}

template <class Executor>
void launch_nms(Executor& executor, Workspace workspace, mmv_nms_args& args) {
  check_columns(args.layout, args.columns);
  if (args.suppressors) refuse_on_cuda("a box's suppressor is found only on the CPU");
  if (!is_below(args.batch - 1, kMostInBatch)) throw std::invalid_argument("batch is out of range");
  with_wide_dtype(args.dtype, [&](auto element) {
    using W = Plain<decltype(element)>;
    if (is_upright(args.layout)) return suppress<UprightBox<W>, W>(executor, workspace, args);
    suppress<RotatedBox<W>, W>(executor, workspace, args);
  });
}

}  // namespace mmvoxel
