// Shares the output rows among the threads.
#include "backends.h"
#include "runtime/cpu/executor.h"
#include "voxelize/cpu/chunks.h"
#include "voxelize/cpu/voxel_features.h"

namespace mmvoxel {
namespace cpu {
namespace {

int64_t features_per_row(const mmv_voxelize_args& args) {
  if (args.feature_kind == MMV_NO_FEATURES) return 0;
  return args.clouds->channels * (args.feature_kind == MMV_MEMBER_POINTS ? args.max_points : 1);
}

template <class Key>
void write_coors(const Grid grid, const RowRange range, int32_t sample, int columns,
                 int32_t* coors) {
  const CellKeys<Key> keys(grid, range.plan->hashed);
  const Key* row_keys = static_cast<const Key*>(range.plan->row_keys);
  for (int64_t row = range.from; row < range.to; ++row) {
    grid.write_coors(coors + row * columns, columns, sample, keys.cell_of(row_keys[row]));
  }
}

struct SampleOutput {
  int64_t first_row;
  uint32_t long_rows;
};

template <class T>
void write_rows(const VoxelPlan& plan, Chunk rows, SampleOutput& output,
                const mmv_voxelize_args& args) {
  const int64_t first_row = output.first_row, channels = args.clouds->channels;
  const RowRange range{&plan.samples[rows.sample], rows.from, rows.to,
                       uint32_t(args.max_points),  plan.avx2, args.counts + first_row};
  const auto note_slots = [&](const Members& members) {
    if (!args.point_slots) return;
    int32_t* slots = args.point_slots + args.clouds->starts[rows.sample];
    for (uint32_t i = 0; i < members.size; ++i)
      slots[members.points[i]] = first_row + members.rows[i];
  };
  T* features = static_cast<T*>(args.features) + first_row * features_per_row(args);
  if (args.feature_kind == MMV_MEMBER_POINTS) {
    const int64_t row_size = features_per_row(args);
    memset(features + rows.from * row_size, 0, (rows.to - rows.from) * row_size * sizeof(T));
    range.write_counts();
  } else if (plan.sums_early) {
    divide_early_sums(range, channels, reinterpret_cast<float*>(features));
  } else if (args.feature_kind == MMV_MEAN_POINT) {
    write_means(range, channels, output.long_rows, features, note_slots);
  } else {
    range.stream(note_slots);
  }
  const int columns = int(args.clouds->coor_columns);
  (plan.wide_keys ? write_coors<uint64_t>
                  : write_coors<uint32_t>)(plan.grid, range, int32_t(rows.sample), columns,
                                           args.coors + first_row * columns);
}

// Once the rows are cleared. Shared out by points, so the cloud is read only once.
template <class T>
void write_member_points(const mmv_context& context, const VoxelPlan& plan,
                         const std::vector<SampleOutput>& outputs, const mmv_voxelize_args& args) {
  const auto runs = cut_into_chunks(
      outputs.size(), 4, [&](int64_t sample) { return plan.samples[sample].chunk_count; });
  parallel_for(context, runs.size(), [&](int64_t task) {
    const Chunk run = runs[task];
    const SamplePlan& sample = plan.samples[run.sample];
    const int64_t first_slot = outputs[run.sample].first_row * args.max_points;
    T* voxels = static_cast<T*>(args.features) + first_slot * plan.channels;
    for (uint32_t chunk = run.from; chunk < run.to; ++chunk) {
      place_member_points(sample, chunk, plan.channels, args.max_points, voxels);
      if (!args.point_slots) continue;
      const ChunkPoints list(sample, chunk);
      int32_t* slots = args.point_slots + args.clouds->starts[run.sample];
      for (uint32_t i = 0; i < sample.chunks[chunk].kept; ++i) {
        slots[list.points[i]] = first_slot + list.rows[i] * args.max_points + list.ranks[i];
      }
    }
  });
}

template <class T>
void pad_rows(Executor& executor, int64_t from, const mmv_voxelize_args& args) {
  const int64_t rows = args.rows - from, columns = args.clouds->coor_columns;
  const int64_t row_size = features_per_row(args);
  executor.fill(static_cast<T*>(args.features) + from * row_size, 0, rows * row_size * sizeof(T));
  executor.fill(args.coors + from * columns, 0xff, rows * columns * sizeof(int32_t));
  executor.fill(args.counts + from, 0, rows * sizeof(int32_t));
}

}  // namespace

void voxelize_write(mmv_context& context, mmv_voxelize_args& args) {
  const VoxelPlan plan(context, args);
  Executor executor(context);
  std::vector<SampleOutput> outputs;
  int64_t rows = 0;
  for (const SamplePlan& sample : plan.samples) {
    outputs.push_back({rows, 0});
    rows += sample.tally->rows;
  }
  if (args.point_slots) {
    executor.fill(args.point_slots, 0xff, point_count(*args.clouds) * sizeof(int32_t));
  }
  // Each range reads its sample's whole list, so their number is bounded.
  const int64_t ranges =
      threads_at_hand(context) > 1 ? std::min<int64_t>(2 * context.threads, 32) : 1;
  const auto chunks =
      cut_into_chunks(outputs.size(), std::max<int64_t>(1024, divide_up(rows, ranges)),
                      [&](int64_t sample) { return plan.samples[sample].tally->rows; });
  const bool has_members = args.feature_kind == MMV_MEMBER_POINTS;
  with_dtype(args.clouds->dtype, [&](auto element) {
    using T = decltype(element);
    parallel_for(
        context, chunks.size(),
        [&](int64_t task) {
          write_rows<T>(plan, chunks[task], outputs[chunks[task].sample], args);
        },
        // The first rows hold the most points, but clearing takes as long for any.
        has_members ? Schedule::kPartitioned : Schedule::kInOrder);
    if (has_members) write_member_points<T>(context, plan, outputs, args);
    pad_rows<T>(executor, rows, args);
  });
}

}  // namespace cpu
}  // namespace mmvoxel
