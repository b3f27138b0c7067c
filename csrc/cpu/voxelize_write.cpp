// Sorts the kept points by row, then writes the outputs front to back.
#include "backends.h"
#include "cpu/executor.h"
#include "cpu/voxel_features.h"

namespace mmvoxel {
namespace cpu {
namespace {

constexpr int64_t kTaskRows = 16 * kBlockRows;

void place_members(const SamplePlan plan, Chunk chunk, uint32_t max_points) {
  const uint32_t end = chunk.from + plan.listed_counts[chunk.from / kChunkPoints];
  Member discarded;
  for (uint32_t i = chunk.from; i < end; ++i) {
    const uint32_t row = plan.listed_rows[i], rank = plan.listed_ranks[i];
    Member* const places[] = {&discarded, plan.members + plan.begin[row] + rank};
    *places[(rank < max_points) & (row < plan.most_rows)] = {plan.listed_points[i], row};
  }
}

void write_point_slots(const SamplePlan plan, Chunk chunk, int64_t first_row,
                       const mmv_voxelize_args& args) {
  int32_t* slots = args.point_slots + args.clouds->starts[chunk.sample];
  const uint32_t end = chunk.from + plan.listed_counts[chunk.from / kChunkPoints];
  const int64_t max_points = args.max_points;
  const bool slot_per_member = args.feature_kind == MMV_MEMBER_POINTS;
  std::fill(slots + chunk.from, slots + chunk.to, -1);
  for (uint32_t i = chunk.from; i < end; ++i) {
    const int64_t row = first_row + plan.listed_rows[i], rank = plan.listed_ranks[i];
    if (rank >= max_points || plan.listed_rows[i] == plan.most_rows) continue;
    slots[plan.listed_points[i]] = int32_t(slot_per_member ? row * max_points + rank : row);
  }
}

int64_t features_per_row(const mmv_voxelize_args& args) {
  if (args.feature_kind == MMV_NO_FEATURES) return 0;
  return args.clouds->channels * (args.feature_kind == MMV_MEMBER_POINTS ? args.max_points : 1);
}

template <class T>
void write_rows(const Grid grid, const SamplePlan& plan, Chunk chunk, int64_t first_row, bool avx2,
                const mmv_voxelize_args& args) {
  const int columns = int(args.clouds->coor_columns);
  T* features = static_cast<T*>(args.features) + first_row * features_per_row(args);
  int32_t* coors = args.coors + first_row * columns;
  int32_t* counts = args.counts + first_row;
  for (uint32_t from = chunk.from; from < chunk.to; from += kBlockRows) {
    const RowBlock<T> block{static_cast<const T*>(plan.points),
                            args.clouds->channels,
                            plan.members,
                            plan.begin,
                            from,
                            lesser(from + kBlockRows, chunk.to),
                            plan.begin[plan.tally->rows] - 1};
    if (args.feature_kind == MMV_MEMBER_POINTS) {
      write_member_points(block, args.max_points, features);
    } else if (args.feature_kind == MMV_MEAN_POINT) {
      avx2 ? write_means_avx2(block, features) : write_means(block, features);
    }
    for (uint32_t row = block.from; row < block.to; ++row) {
      counts[row] = block.begin[row + 1] - block.begin[row];
      grid.write_coors(coors + int64_t(row) * columns, columns, int32_t(chunk.sample),
                       grid.cell_of(block.point_at(block.begin[row])));
    }
  }
}

template <class T>
void pad_rows(const mmv_context& context, int64_t from, const mmv_voxelize_args& args) {
  Executor executor(context);
  const int64_t rows = args.rows - from, columns = args.clouds->coor_columns;
  const int64_t row_size = features_per_row(args);
  executor.fill(static_cast<T*>(args.features) + from * row_size, 0, rows * row_size * sizeof(T));
  executor.fill(args.coors + from * columns, 0xff, rows * columns * sizeof(int32_t));
  executor.fill(args.counts + from, 0, rows * sizeof(int32_t));
}

}  // namespace

void voxelize_write(mmv_context& context, mmv_voxelize_args& args) {
  const VoxelPlan plan(Workspace(context), args);
  std::vector<int64_t> first_rows{0};
  for (const SamplePlan& sample : plan.samples) {
    first_rows.push_back(first_rows.back() + sample.tally->rows);
  }
  parallel_for(context.threads, plan.chunks.size(), [&](int64_t task) {
    const Chunk chunk = plan.chunks[task];
    const SamplePlan& sample = plan.samples[chunk.sample];
    place_members(sample, chunk, uint32_t(args.max_points));
    if (args.point_slots) write_point_slots(sample, chunk, first_rows[chunk.sample], args);
  });
  const auto row_chunks = cut_into_chunks(plan.samples.size(), kTaskRows, [&](int64_t sample) {
    return plan.samples[sample].tally->rows;
  });
  const bool avx2 = simd_for(context) >= MMV_AVX2;
  with_dtype(args.clouds->dtype, [&](auto element) {
    using T = decltype(element);
    parallel_for(context.threads, row_chunks.size(), [&](int64_t task) {
      const Chunk chunk = row_chunks[task];
      write_rows<T>(plan.grid, plan.samples[chunk.sample], chunk, first_rows[chunk.sample], avx2,
                    args);
    });
    pad_rows<T>(context, first_rows.back(), args);
  });
}

}  // namespace cpu
}  // namespace mmvoxel
