// Neighbour tables between sets of cells that have no grid around them.
#include "neighbours/row_order.h"
#include "point_voxel/coord_table.h"
#include "runtime/launch.h"

namespace mmvoxel {

// A constant count of columns keeps a cell in registers.
template <int kColumns>
struct FindRows {
  mmv_find_rows_args args;
  CoordTable cells;

  MMV_HD void operator()(int64_t query, int64_t tap) const {
    int32_t cell[kColumns];
    bool fits = true;
    MMV_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const int64_t sum =
          int64_t(args.queries[query * kColumns + column]) + args.offsets[tap * kColumns + column];
      cell[column] = int32_t(sum);
      fits &= cell[column] == sum;
    }
    CoordTable narrowed = cells;
    narrowed.coors.columns = kColumns;
    args.table[query * args.taps + tap] = fits ? narrowed.find(cell) : -1;
  }
};

template <class Executor>
void launch_find_rows(Executor& executor, Workspace workspace, mmv_find_rows_args& args) {
  if (args.columns < 2 || args.columns > 5) {
    throw std::length_error("cells must have a sample and from 1 to 4 axes");
  }
  const CoordTable cells(workspace, CoorRows{args.cells, int32_t(args.columns)}, args.cell_count);
  workspace.require();
  build_coord_table(executor, cells);
  if (args.columns == 2) executor.for_each(args.query_count, args.taps, FindRows<2>{args, cells});
  if (args.columns == 3) executor.for_each(args.query_count, args.taps, FindRows<3>{args, cells});
  if (args.columns == 4) executor.for_each(args.query_count, args.taps, FindRows<4>{args, cells});
  if (args.columns == 5) executor.for_each(args.query_count, args.taps, FindRows<5>{args, cells});
  if constexpr (Executor::kRunsBlocks) {
    const TableToOrder table{
        args.table, args.order, {nullptr, int32_t(args.query_count)}, int32_t(args.taps)};
    if (args.order && args.taps) order_rows(executor, {table});
  }
}

}  // namespace mmvoxel

MMV_LAUNCH(find_rows)
