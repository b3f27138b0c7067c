// Soft NMS, which mmcv too runs only on the CPU. A pick lowers only the scores of the boxes near
// it.
#pragma once

#include <numeric>

#include "boxes/plane_grid.h"
#include "runtime/series.h"
#include "runtime/workspace.h"

namespace mmvoxel {

// Keeps track of the first of the best scores. Each node has the winner of its 16 children, so a
// score that falls seldom changes one.
template <class W>
class Tournament {
 public:
  explicit Tournament(std::vector<W> scores) : scores_(std::move(scores)) {
    levels_.emplace_back(scores_.size());
    std::iota(levels_[0].begin(), levels_[0].end(), 0);
    while (levels_.back().size() > 1) {
      levels_.emplace_back(divide_up(levels_.back().size(), kChildren));
      for (size_t node = 0; node < levels_.back().size(); ++node) replay(levels_.size() - 1, node);
    }
  }

  int32_t best() const { return levels_.back()[0]; }
  W score(int32_t box) const { return scores_[box]; }

  void set(int32_t box, W score) {
    const bool rises = score > scores_[box];
    scores_[box] = score;
    for (size_t level = 1, node = box / kChildren; level < levels_.size(); node /= kChildren) {
      if (levels_[level][node] != box && !rises) return;
      replay(level++, node);
    }
  }

 private:
  static constexpr size_t kChildren = 16;

  void replay(size_t level, size_t node) {
    const std::vector<int32_t>& children = levels_[level - 1];
    const size_t first = node * kChildren, last = lesser(first + kChildren, children.size());
    int32_t winner = children[first];
    W best = scores_[winner];
    for (size_t child = first + 1; child < last; ++child) {
      const W score = scores_[children[child]];
      winner = score > best ? children[child] : winner;
      best = greater(best, score);
    }
    levels_[level][node] = winner;
  }

  std::vector<W> scores_;
  std::vector<std::vector<int32_t>> levels_;
};

// Turns IoUs into the factors for the scores.
template <class W>
void decay(const mmv_soft_nms_args& args, W* values, int64_t count) {
  const W sigma = W(args.sigma), threshold = W(args.threshold);
  if (args.decay == MMV_GAUSSIAN_DECAY) {
    for (int64_t i = 0; i < count; ++i) values[i] = exp_of_negative(-values[i] * values[i] / sigma);
  } else {
    const W slope = args.decay == MMV_LINEAR_DECAY;
    for (int64_t i = 0; i < count; ++i) {
      values[i] = values[i] >= threshold ? slope * (1 - values[i]) : 1;
    }
  }
}

template <class W>
void suppress_softly(mmv_soft_nms_args& args) {
  constexpr W kGone = -INFINITY;
  const W *rows = static_cast<const W*>(args.boxes), *given = static_cast<const W*>(args.scores);
  std::vector<UprightBox<W>> boxes(args.count);
  std::vector<W> scores(args.count), factors(args.count);
  std::vector<int32_t> all(args.count);
  for (int32_t box = 0; box < args.count; ++box) {
    boxes[box] = UprightBox<W>::from(rows + 4 * box, MMV_XYXY, W(args.offset));
    scores[box] = greater(kGone, given[box]);  // NaN too is gone
    all[box] = box;
  }
  W when_apart = 0;
  decay(args, &when_apart, 1);
  BoxSet<UprightBox<W>> left(boxes.data(), args.count, when_apart == 1);
  for (const int32_t box : all) left.add(box);
  Tournament<W> ranking(std::move(scores));
  for (int32_t pick = ranking.best(); ranking.score(pick) > kGone; pick = ranking.best()) {
    W* written = std::copy_n(rows + 4 * pick, 4, static_cast<W*>(args.picks) + 5 * args.kept_count);
    *written = ranking.score(pick);
    args.kept[args.kept_count++] = pick;
    ranking.set(pick, kGone);
    left.remove(pick);
    // The first pick visits them all, to drop those that start under min_score.
    const bool is_first = args.kept_count == 1;
    if (is_first) all.erase(all.begin() + pick);
    const int64_t count = is_first ? args.count - 1 : left.find_near(pick);
    const int32_t* others = is_first ? all.data() : left.found();
    const UprightBox<W> picked = boxes[pick];
    for (int64_t at = 0; at < count; ++at) factors[at] = picked.iou(boxes[others[at]]);
    for (int64_t at = 0; at < count; ++at) factors[at] = greater(W(0), factors[at]);  // 0 for NaN
    decay(args, factors.data(), count);
    for (int64_t at = 0; at < count; ++at) {
      const W score = ranking.score(others[at]) * factors[at];
      const bool stays = score >= W(args.min_score) && score > kGone;
      ranking.set(others[at], stays ? score : kGone);
      if (!stays) left.remove(others[at]);
    }
  }
}

template <class Executor>
void launch_soft_nms(Executor&, Workspace, mmv_soft_nms_args& args) {
  refuse_on_cuda("soft NMS runs only on the CPU");
  args.kept_count = 0;
  if (args.count == 0) return;
  with_wide_dtype(args.dtype,
                  [&](auto element) { suppress_softly<Plain<decltype(element)>>(args); });
}

}  // namespace mmvoxel
