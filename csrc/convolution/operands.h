// What goes into a convolution's product and comes out of it, on the CPU and CUDA alike.
#pragma once

#include <cmath>

#include "runtime/scalars.h"
#include "runtime/workspace.h"

namespace mmvoxel {

MMV_HD int64_t weight_offset(const mmv_convolution_args& args, int64_t tap, int64_t in,
                             int64_t out) {
  if (args.mirrored) tap = args.taps - 1 - tap;
  return tap * args.weight_strides[0] + in * args.weight_strides[1] + out * args.weight_strides[2];
}

// Rounded to T, as autocast would. Channels past the end are 0.
template <class T>
MMV_HD T weight_at(const mmv_convolution_args& args, int64_t tap, int64_t in, int64_t out) {
  T weight{};
  if (in < args.in_channels && out < args.out_channels) {
    store(weight,
          load_as<Wide<T>>(args.weights, args.weight_dtype, weight_offset(args, tap, in, out)));
  }
  return weight;
}

// One channel's bias and batch norm. An op folds them on every call, since nothing tells it when
// a parameter is changed through `.data`.
template <class W>
struct Affine {
  W scale, shift;
};

template <class W>
MMV_HD Affine<W> fold_affine(const mmv_convolution_args& args, int64_t out) {
  const W bias = args.bias ? load_as<W>(args.bias, args.weight_dtype, out) : 0;
  if (!args.mean) return {1, bias};
  const W deviation = std::sqrt(load_as<W>(args.variance, args.norm_dtype, out) + W(args.epsilon));
  const W scale = load_as<W>(args.gamma, args.norm_dtype, out) / deviation;
  const W centre = bias - load_as<W>(args.mean, args.norm_dtype, out);
  return {scale, centre * scale + load_as<W>(args.beta, args.norm_dtype, out)};
}

// NaN passes the ReLU, as in torch.
template <class W>
MMV_HD W finish(W total, W scale, W shift, W residual, bool relu) {
  const W value = total * scale + shift + residual;
  return relu && value < 0 ? 0 : value;
}

template <class From, class To>
struct PadRows {
  const From* from;
  To* to;
  int64_t channels, width;

  MMV_HD void operator()(int64_t row, int64_t channel) const {
    store(to[row * width + channel],
          channel < channels ? widen(from[row * channels + channel]) : 0);
  }
};

// Rows as a kernel needs them: of type To, a multiple of some channels wide, and aligned. They are
// copied only if they are not that already.
template <class From, class To>
struct PaddedRows {
  const To* values;
  int64_t width;

  PaddedRows(Workspace& workspace, const void* from, int64_t rows, int64_t channels,
             int64_t multiple, uintptr_t alignment)
      : values(static_cast<const To*>(from)), width(round_up(channels, multiple)) {
    if (std::is_same<From, To>::value && width == channels &&
        reinterpret_cast<uintptr_t>(from) % alignment == 0) {
      return;
    }
    padding_ = {static_cast<const From*>(from), workspace.take<To>(rows * width), channels, width};
    values = padding_.to;
    rows_to_copy_ = rows;
  }

  template <class Executor>
  void fill(Executor& executor) const {
    executor.for_each(rows_to_copy_, width, padding_);
  }

 private:
  PadRows<From, To> padding_{};
  int64_t rows_to_copy_ = 0;
};

}  // namespace mmvoxel
