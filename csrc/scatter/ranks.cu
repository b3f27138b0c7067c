// Each row's rank within its group.
#include "runtime/launch.h"
#include "runtime/scalars.h"

namespace mmvoxel {

constexpr int kGroupBits = 24;

struct KeyRowsByGroup {
  mmv_ranks_args args;
  SortBuffers sort;

  MMV_HD void operator()(int64_t row) const {
    const int64_t group = load_index(args.groups, args.index_dtype, row);
    expect(is_below(group, 1 << kGroupBits), "a group's number is not from 0 to 2^24 - 1");
    sort.keys[row] = uint32_t(group) % (1 << kGroupBits), sort.values[row] = uint32_t(row);
  }
};

struct CountEarlierRows {
  SortBuffers sort;
  int64_t* ranks;

  MMV_HD void operator()(int64_t place) const {
    const auto is_same = [&](int64_t back) {
      return sort.keys[place - 1 - back] == sort.keys[place];
    };
    int64_t reach = 32;  // most groups are small, so this beats halving all the earlier places
    while (reach < place && is_same(reach)) reach *= 2;
    ranks[sort.values[place]] = count_leading(lesser(reach, place), is_same);
  }
};

template <class Executor>
void launch_rank_in_groups(Executor& executor, Workspace workspace, mmv_ranks_args& args) {
  const SortBuffers sort = workspace.take_sort_buffers(args.count);
  void* scratch = workspace.take<char>(executor.scratch_bytes(args.count));
  workspace.require();
  executor.for_each(args.count, KeyRowsByGroup{args, sort});
  const SortBuffers sorted = executor.sort(sort, args.count, kGroupBits, scratch, false);
  executor.for_each(args.count, CountEarlierRows{sorted, args.ranks});
}

}  // namespace mmvoxel

MMV_LAUNCH(rank_in_groups)
