// mmcv's focal losses and their gradients, each in one pass.
#include <cmath>

#include "runtime/launch.h"
#include "runtime/series.h"

namespace mmvoxel {

template <class W>
MMV_HD W weight_of(const mmv_focal_loss_args& args, int64_t target) {
  if (!args.class_weights) return 1;
  if (!expect(is_below(target, args.weight_count), "a target of focal loss has no weight"))
    return 0;
  return load_as<W>(args.class_weights, args.weight_dtype, target);
}

// A call takes kLanes scores, which may lie in several rows.
template <class T, int kLanes>
struct SigmoidFocalLoss {
  using W = Wide<T>;
  mmv_focal_loss_args args;

  MMV_HD void operator()(int64_t run) const {
    const int64_t first = run * kLanes;
    const int lanes =
        kLanes == 1 ? 1 : int(lesser<int64_t>(kLanes, args.rows * args.classes - first));
    W signs[kLanes], factors[kLanes];  // of the right answer, and of its loss
    int64_t row = first / args.classes;
    for (int64_t start = row * args.classes - first; start < lanes; start += args.classes, ++row) {
      const int64_t target = load_index(args.targets, args.index_dtype, row);
      const W weight = weight_of<W>(args, target), alpha = W(args.alpha);
      const int from = int(greater<int64_t>(start, 0));
      const int to = int(lesser<int64_t>(start + args.classes, lanes));
      for (int lane = from; lane < to; ++lane)
        signs[lane] = -1, factors[lane] = weight * (1 - alpha);
      if (target >= from - start && target < to - start) {
        const int lane = kLanes == 1 ? 0 : int(start + target);
        signs[lane] = 1, factors[lane] = weight * alpha;
      }
    }
    const T* __restrict scores = static_cast<const T*>(args.scores) + first;
    T* __restrict output = static_cast<T*>(args.output) + first;
    const W gamma = W(args.gamma), is_gradient = W(args.is_gradient != 0);
    for (int lane = 0; lane < lanes; ++lane) {
      const W margin = signs[lane] * widen(scores[lane]);
      const W odds = exp_of_negative(-magnitude(margin)), shared = log_of_one_plus(odds);
      // The chances of the right answer and the wrong one, and their negative logarithms.
      const W likelier = 1 / (1 + odds), rarer = odds * likelier;
      const W right = margin > 0 ? likelier : rarer, wrong = margin > 0 ? rarer : likelier;
      const W surprise = greater(-margin, W(0)) + shared, doubt = greater(margin, W(0)) + shared;
      const W slope = -signs[lane] * (wrong + gamma * right * surprise);
      store(output[lane], factors[lane] * exp_of_negative(-gamma * doubt) *
                              (is_gradient != 0 ? slope : surprise));
    }
  }
};

template <class T>
struct SoftmaxFocalLoss {
  using W = Wide<T>;
  static constexpr double kTiny = 1.17549435e-38;
  mmv_focal_loss_args args;

  MMV_HD void operator()(int64_t row) const {
    const T* chances = static_cast<const T*>(args.scores) + row * args.classes;
    T* output = static_cast<T*>(args.output) + row * args.width;
    const int64_t target = load_index(args.targets, args.index_dtype, row);
    double value = weight_of<W>(args, target);
    if (target >= 0 && expect(target < args.classes, "a target of focal loss is no class")) {
      const double right = widen(chances[target]), wrong = 1 - right;
      const double logarithm = log(greater(right, +kTiny));
      const double slope = args.gamma * right * logarithm / greater(wrong, +kTiny) - 1;
      value *= args.alpha * pow(wrong, args.gamma) * (args.is_gradient ? slope : -logarithm);
    } else {
      value = 0;
    }
    for (int64_t c = 0; c < args.width; ++c) {
      store(output[c],
            args.is_gradient ? W(value) * ((c == target) - widen(chances[c])) : W(value));
    }
  }
};

// Outside a generic lambda, where CUDA 11.2 would compile both branches.
template <class T, class Executor>
void run_sigmoid(Executor& executor, const mmv_focal_loss_args& args) {
  const int64_t runs = divide_up(args.rows * args.classes, Executor::kLanes);
  const SigmoidFocalLoss<T, Executor::kLanes> kernel{args};
  if constexpr (!Executor::kRunsBlocks && std::is_same<T, float>::value) {
    executor.for_each_wide(runs, kernel);
  } else {
    executor.for_each(runs, kernel);
  }
}

template <class Executor>
void launch_focal_loss(Executor& executor, Workspace, mmv_focal_loss_args& args) {
  if (args.width != (args.is_softmax && !args.is_gradient ? 1 : args.classes) || args.gamma < 0) {
    throw std::invalid_argument("the output has the wrong shape, or gamma is negative");
  }
  with_dtype(args.dtype, [&](auto element) {
    using T = Plain<decltype(element)>;
    if (args.is_softmax) return executor.for_each(args.rows, SoftmaxFocalLoss<T>{args});
    run_sigmoid<T>(executor, args);
  });
}

}  // namespace mmvoxel

MMV_LAUNCH(focal_loss)
