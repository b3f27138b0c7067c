// Runs the larger ops on the CPU backend and on the threaded kernels, and compares their bytes.
// Arguments plant a fault that must be reported, or name a branch and its clouds, or recorded calls
// to replay, after which "portable" keeps to the CPU code that every processor has.
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <string>

#include "host_executor.h"
#include "sanitized_branch.h"
#include "sanitized_points.h"
#include "sanitized_replay.h"
#include "sanitized_sparse.h"

namespace {

#ifdef MMV_WITHOUT_KERNELS
constexpr int64_t kOther = -1;  // the CPU again
#else
constexpr int64_t kOther = 0;
#endif

struct Case {
  mmv_grid grid;
  int64_t channels, dtype, max_points, max_voxels;
  std::vector<Bytes> clouds;
  std::vector<const void*> pointers;
  std::vector<int64_t> starts{0};

  explicit Case(int seed) {
    std::mt19937 random(seed);
    const auto pick = [&](std::vector<int64_t> choices) {
      return choices[random() % choices.size()];
    };
    const int64_t cells = pick({1, 3, 20, 5000});
    grid = {{-2, -2, -2}, {4.0 / 4096, 0.25, 4.0f / cells}, {4096, 16, cells}, seed % 2};
    if (seed % 3) grid.size[0] = 1, grid.shape[0] = 4;
    if (seed % 5 == 0) grid.size[1] = 4, grid.shape[1] = 1;
    channels = pick({3, 4, 5, 9}), dtype = seed % 4;
    max_points = pick({1, 5, 64, 300}), max_voxels = pick({2, 60, 60});
    if (max_points < 64 && seed % 2) max_voxels = 3000;
    for (int64_t samples = pick({1, 2, 3}); samples > 0; --samples) {
      const int64_t points = pick({0, 1, 9, 700, 7000});
      clouds.emplace_back(points * channels * kElementBytes[dtype]);
      for (int64_t i = 0; i < points * channels; ++i) {
        float value = std::normal_distribution<float>()(random);
        if (i % channels < 3 && random() % 200 == 0) value = random() % 2 ? NAN : 1e30f;
        put(clouds.back().data(), i, value);
      }
      pointers.push_back(clouds.back().data());
      starts.push_back(starts.back() + points);
    }
  }

  void put(void* array, int64_t i, float value) const {
    using namespace mmvoxel;
    with_dtype(dtype,
               [&](auto element) { store(static_cast<decltype(element)*>(array)[i], value); });
  }

  mmv_clouds batch() const {
    return {pointers.data(), starts.data(), int64_t(clouds.size()), channels, dtype, 4};
  }
};

// On the first cloud, with its coordinates as features.
void run_scatters(Run& run, const Case& c, const int32_t* coors) {
  const int64_t points = c.starts[1], bytes = kElementBytes[c.dtype];
  for (int64_t reduce : {MMV_SUM, MMV_MEAN, MMV_MAX}) {
    mmv_scatter_args args{c.pointers[0], coors, points, c.channels, 4, c.dtype, reduce};
    args.point_rows = run.output<int32_t>(points);
    run.call(mmv_scatter_plan, args);
    args.reduced = run.output<void>(args.rows * c.channels, bytes);
    args.row_coors = run.output<int32_t>(args.rows * 4);
    args.counts = run.output<int32_t>(args.rows);
    run.call(mmv_scatter_write, args, true);
    mmv_max_backward_args back{args.values, args.reduced, args.reduced, args.point_rows,
                               points,      args.rows,    c.channels,   c.dtype};
    back.gradients = run.output<void>(points * c.channels, bytes);
    run.call(mmv_max_backward, back);
  }
}

void run_interpolation(Run& run, const Case& c, const mmv_voxelize_args& means) {
  const int64_t points = c.starts.back(), bytes = kElementBytes[c.dtype];
  mmv_trilinear_args around{&c.grid, means.clouds, means.coors, means.rows, 1};
  around.neighbours = run.output<int32_t>(points * 8);
  around.weights = run.output<void>(points * 8, c.dtype == MMV_FLOAT64 ? 8 : 4);
  run.call(mmv_trilinear_weights, around);
  mmv_gather_rows_args rows{
      means.features, around.neighbours, around.weights, means.counts, points, 8,
      means.rows,     c.channels,        c.dtype};
  rows.output = run.output<void>(points * c.channels, bytes);
  run.call(mmv_gather_rows, rows);
  mmv_row_products_args products{rows.output, rows.input, rows.index, rows.counts, points,
                                 8,           means.rows, c.channels, c.dtype};
  products.products = run.output<void>(points * 8, c.dtype == MMV_FLOAT64 ? 8 : 4);
  run.call(mmv_row_products, products);
  mmv_scatter_rows_args back{rows.output, rows.index, rows.weights, rows.counts, points,
                             8,           means.rows, c.channels,   c.dtype};
  back.output = run.output<void>(means.rows * c.channels, bytes);
  run.call(mmv_scatter_rows, back);
}

std::vector<Bytes> run_ops(Run run, const Case& c) {
  const mmv_clouds clouds = c.batch();
  const int64_t points = c.starts.back();
  mmv_dynamic_voxelize_args cells{&c.grid, &clouds, run.output<int32_t>(points * 4)};
  run.call(mmv_dynamic_voxelize, cells);
  run_scatters(run, c, cells.coors);
  for (int64_t kind : {MMV_NO_FEATURES, MMV_MEMBER_POINTS, MMV_MEAN_POINT}) {
    for (bool padded : {true, false}) {
      mmv_voxelize_args args{&c.grid, &clouds, c.max_points, c.max_voxels, kind};
      if (padded)
        args.device_count = run.output<int32_t>(1), args.rows = c.max_voxels * clouds.samples;
      if (padded || kind != MMV_MEAN_POINT) args.point_slots = run.output<int32_t>(points);
      run.call(mmv_voxelize_plan, args);
      const int64_t slots = kind == MMV_MEMBER_POINTS ? c.max_points : kind == MMV_MEAN_POINT;
      *run.output<int64_t>(1) = args.notices;
      args.features = run.output<void>(args.rows * slots * c.channels, kElementBytes[c.dtype]);
      args.coors = run.output<int32_t>(args.rows * 4);
      args.counts = run.output<int32_t>(args.rows);
      run.call(mmv_voxelize_write, args, true);
      if (kind != MMV_MEAN_POINT || padded) continue;
      run_interpolation(run, c, args);
    }
  }
  return std::move(run.outputs);
}

// One box in fifty is not finite.
template <class W>
std::vector<Bytes> run_boxes(Run run, int64_t count) {
  std::mt19937 random(count);
  std::vector<W> boxes(5 * count);
  for (W& value : boxes) value = random() % 250 ? W(random() % 4000) / 200 : NAN;
  const int64_t dtype = sizeof(W) == 4 ? MMV_FLOAT32 : MMV_FLOAT64, few = count / 9;
  for (int64_t aligned : {0, 1}) {
    const int64_t others = aligned ? count : few;
    mmv_box_overlaps_args args{boxes.data(), boxes.data(), count,   others, 5,
                               MMV_XYWHR,    dtype,        aligned, aligned};
    args.overlaps = run.output<W>(aligned ? count : count * few);
    run.call(mmv_box_overlaps, args);
  }
  for (int64_t rotated : {0, 1}) {
    std::vector<W> exact(boxes.begin(), boxes.begin() + (4 + rotated) * count);
    const int64_t layout = rotated ? MMV_XYWHR : MMV_XYXY, batch = 300;
    mmv_nms_args args{exact.data(), count, 4 + rotated, layout, dtype, rotated, batch, 0.4, 1};
    args.kept = run.output<int64_t>(count + 1);
    run.call(mmv_nms, args);
  }
  return std::move(run.outputs);
}

bool differ(const std::vector<Bytes>& on_cpu, const std::vector<Bytes>& on_device) {
  for (const Bytes& output : on_cpu) add_to_checksum(output);
  return on_cpu != on_device;
}

void plant(const std::string& fault) {
  std::vector<int> values(64, 1 << 30);
  int* data = values.data();
  mmvoxel::HostExecutor<3>({}).for_each(64, [&](int64_t i) {
    if (fault == "race") data[0] = int(i);
    if (fault == "overrun") data[i + 1] = 0;
    if (fault == "overflow") data[i] *= 4;
  });
}

}  // namespace

int main(int count, char** arguments) {
  mmvoxel::emulator::Settings& emulated = mmvoxel::emulator::settings;
  const std::string fault = count > 1 ? arguments[1] : "";
  if (fault == "replay") {
    const int on_cpu = replay(arguments[2], Run(-1, count > 3 ? MMV_PORTABLE : MMV_AVX2, true));
    const int on_device = count > 3 ? 0 : replay(arguments[2], Run(0, 0, true));
    return std::printf("%d and %d calls: %" PRIx64 "\n", on_cpu, on_device, checksum), 0;
  } else if (fault == "branch") {
    for (int device : {-1, 0})
      run_branch(Run(device, MMV_AVX2, true), arguments[2], {arguments + 3, arguments + count});
    return 0;
  } else if (fault == "damaged") {
    return try_branches(arguments[2], {arguments + 3, arguments + count}), 0;
  } else if (fault == "barrier") {
    emulated.skipped_file = arguments[2];
    emulated.skipped_line = std::stoi(arguments[3]);
  } else if (fault == "wait") {
    emulated.extra_pending_copies = 1;
  } else if (count > 1) {
    return plant(fault), 0;
  }
  for (bool on_lattice : {false, true}) {
    if (differ(run_point_searches(Run(-1, on_lattice, true), on_lattice),
               run_point_searches(Run(kOther, 0, on_lattice), on_lattice))) {
      return std::printf("the backends differ on points\n"), 1;
    }
  }
  for (int seed = 0; seed < SparseCase::kCount; ++seed) {
    const SparseCase c(seed);
    if (differ(run_sparse_ops(Run(-1, seed % 3, true), c),
               run_sparse_ops(Run(kOther, 0, seed % 4 != 3), c))) {
      return std::printf("the backends differ on sparse case %d\n", seed), 1;
    }
  }
  for (int seed = 0; seed < 36; ++seed) {
    const Case c(seed);
    if (differ(run_ops(Run(-1, seed / 4 % 3, seed % 7), c), run_ops(Run(kOther, 0, seed % 7), c))) {
      return std::printf("the backends differ on seed %d\n", seed), 1;
    }
  }
  for (int64_t count : {0, 1, 256, 700}) {
    if (differ(run_boxes<float>(Run(-1, 1, true), count),
               run_boxes<float>(Run(kOther, 0, true), count)) ||
        differ(run_boxes<double>(Run(-1, 0, true), count),
               run_boxes<double>(Run(kOther, 0, false), count))) {
      return std::printf("the backends differ on %d boxes\n", int(count)), 1;
    }
  }
  std::printf("the backends agree: %" PRIx64 "\n", checksum);
}
