// The neighbour tables, pooling, and every variant of convolution, for the sanitizers.
//
// Values are small whole numbers, so every sum is exact in any order and type, and the two
// backends can be compared byte for byte.
#pragma once

#include <deque>
#include <random>

#include "host_executor.h"
#include "sanitized_run.h"

struct SparseCase {
  // Four widths for each of six ways to multiply, the first with more rows than a block lists;
  // then no rows, and two wide layers.
  static constexpr int kCount = 27;
  int seed;
  int64_t dtype, rows, columns, in_channels, out_channels, kernel, extent, shape;
  bool tensor_cores, allow_tf32;
  std::vector<int32_t> indices;

  explicit SparseCase(int seed) : seed(seed) {
    const int way = seed / 4 % 6;
    constexpr int64_t kDtypes[] = {MMV_FLOAT16, MMV_BFLOAT16, MMV_FLOAT32,
                                   MMV_FLOAT32, MMV_FLOAT64,  MMV_FLOAT16};
    constexpr int64_t kIn[] = {8, 5, 12, 3}, kOut[] = {16, 29, 40, 72};
    dtype = kDtypes[way], tensor_cores = way != 5, allow_tf32 = way == 2;
    in_channels = kIn[(seed + way) % 4], out_channels = kOut[seed % 4];
    if (seed == 25) in_channels = out_channels = 64;      // for the CPU's product over nonzeros
    if (seed == 26) in_channels = 40, out_channels = 72;  // for slices of the taps
    rows = seed == 0 ? 4400 : seed == 24 ? 0 : 70, extent = seed == 0 ? 14 : 5;
    columns = seed % 3 == 2 ? 3 : 4, kernel = seed % 5 == 1 ? 4 : 3;
    if (seed == 26) columns = 4;
    shape = seed % 2 ? 1 << 18 : extent;  // the larger one's keys take two sorts
    std::mt19937 random(seed);
    for (int64_t i = 0; i < rows * columns; ++i)
      indices.push_back(random() % (i % columns ? extent : 2));
  }

  mmv_window window(int64_t kind, int64_t stride, int64_t input_size) const {
    const int64_t size = kind == MMV_TRANSPOSED ? (input_size - 1) * stride - 2 + kernel
                         : kind == MMV_REGULAR  ? (input_size + 2 - kernel) / stride + 1
                                                : input_size;
    mmv_window window{kind};
    for (int axis = 0; axis < 3; ++axis) {
      const bool real = axis < columns - 1;
      window.kernel[axis] = real ? kernel : 1, window.stride[axis] = real ? stride : 1;
      window.padding[axis] = real, window.dilation[axis] = 1,
      window.output_shape[axis] = real ? size : 1;
    }
    return window;
  }
};

class SmallNumbers {
 public:
  explicit SmallNumbers(int seed) : random_(seed) {}

  void* make(int64_t count, int64_t dtype, int low = -1, int high = 1) {
    void* array = arrays_.emplace_back(count * kElementBytes[dtype]).data();
    for (int64_t i = 0; i < count; ++i) {
      mmvoxel::store_as(array, dtype, i, float(low + int(random_() % (high - low + 1))));
    }
    return array;
  }

 private:
  std::mt19937 random_;
  std::deque<Bytes> arrays_;
};

inline int64_t taps_of(const mmv_window& window) {
  return window.kernel[0] * window.kernel[1] * window.kernel[2];
}

inline void run_convolution(Run& run, const SparseCase& c, const mmv_window& window) {
  SmallNumbers numbers(c.seed);
  const int64_t taps = taps_of(window), in = c.in_channels, out = c.out_channels,
                rows = window.outputs;
  const int64_t weight_dtype = c.seed % 2 ? MMV_FLOAT32 : c.dtype;
  mmv_convolution_args args{numbers.make(c.rows * in, c.dtype, 0),
                            window.table,
                            window.order,
                            numbers.make(taps * in * out, weight_dtype),
                            run.output<void>(rows * out, kElementBytes[c.dtype]),
                            c.rows,
                            rows,
                            taps,
                            in,
                            out,
                            c.dtype,
                            weight_dtype,
                            {in, 1, taps * in},
                            c.allow_tf32};
  args.bias = numbers.make(out, weight_dtype);
  args.residual = numbers.make(rows * out, c.dtype), args.relu = true;
  args.mean = numbers.make(out, MMV_FLOAT32), args.variance = numbers.make(out, MMV_FLOAT32, 4, 4);
  args.gamma = numbers.make(out, MMV_FLOAT32), args.beta = numbers.make(out, MMV_FLOAT32);
  run.call(mmv_convolve, args);
  args.outputs = numbers.make(rows * out, c.dtype);
  args.weights = run.output<void>(taps * in * out, kElementBytes[weight_dtype]);
  run.call(mmv_weight_gradient, args);
}

inline void run_pooling(Run& run, const SparseCase& c, const mmv_window& window) {
  SmallNumbers numbers(c.seed);
  const int64_t channels = c.in_channels, bytes = kElementBytes[c.dtype];
  mmv_pool_args pool{numbers.make(c.rows * channels, c.dtype),
                     window.table,
                     run.output<void>(window.outputs * channels, bytes),
                     window.outputs,
                     taps_of(window),
                     channels,
                     c.dtype};
  run.call(mmv_max_pool, pool);
  mmv_pool_args back{pool.outputs,
                     window.inverse_table,
                     run.output<void>(c.rows * channels, bytes),
                     c.rows,
                     pool.taps,
                     channels,
                     c.dtype,
                     pool.inputs,
                     pool.outputs};
  run.call(mmv_max_pool_backward, back);
}

inline std::vector<Bytes> run_sparse_ops(Run run, const SparseCase& c) {
  mmvoxel::emulator::settings.tensor_cores = c.tensor_cores;
  // With one, few rows get wide tiles and one long slice.
  mmvoxel::device_multiprocessors = c.seed == 26 ? 4 : 1;
  mmv_window windows[4] = {c.window(MMV_SUBMANIFOLD, 1, c.shape),
                           c.window(MMV_REGULAR, 2, c.shape)};
  windows[2] = c.window(MMV_SUBMANIFOLD, 1, windows[1].output_shape[0]);
  windows[3] = c.window(MMV_TRANSPOSED, 1, windows[1].output_shape[0]);
  mmv_neighbours_args args{windows,
                           c.indices.data(),
                           4,
                           c.rows,
                           c.columns,
                           2,
                           {c.shape, c.shape, c.columns == 4 ? c.shape : 1}};
  run.call(mmv_neighbours_plan, args);
  *run.output<int64_t>(1) = args.first_repeated;
  if (args.first_repeated >= 0) args.first_rows = run.output<int32_t>(c.rows);
  int64_t inputs = c.rows;
  const auto has_inverse = [&](const mmv_window& window) {
    return window.kind != MMV_SUBMANIFOLD || c.kernel % 2 == 0;
  };
  for (const mmv_window& window : windows) {
    if (has_inverse(window)) args.table_entries += (window.outputs + inputs) * taps_of(window);
    inputs = window.outputs;
  }
  int32_t* next_table = args.tables = run.output<int32_t>(args.table_entries);
  std::deque<std::vector<int32_t>> orders;  // the CPU does not write these
  const auto place = [&](int32_t*& table, int32_t*& order, int64_t rows, int64_t taps) {
    table = next_table, next_table += rows * taps;
    order = orders.emplace_back(rows, -1).data();
  };
  inputs = c.rows;
  for (mmv_window& window : windows) {
    if (has_inverse(window)) {
      place(window.table, window.order, window.outputs, taps_of(window));
      place(window.inverse_table, window.inverse_order, inputs, taps_of(window));
    } else {
      window.table = run.output<int32_t>(window.outputs * taps_of(window));
      window.order = orders.emplace_back(window.outputs, -1).data();
    }
    if (window.kind != MMV_SUBMANIFOLD)
      window.output_indices = run.output<int32_t>(window.outputs * c.columns);
    inputs = window.outputs;
  }
  run.call(mmv_neighbours_write, args, true);
  run_convolution(run, c, windows[0]);
  run_pooling(run, c, windows[1]);
  return std::move(run.outputs);
}
