// A hash table from a row of coors to the lowest index that holds it.
#pragma once

#include "scatter/groups.h"

namespace mmvoxel {

struct CoordTable {
  CoorRows coors;
  uint32_t count, slots;
  uint32_t* holders;

  // Most look-ups are for empty cells. A low load factor ends those at the first slot.
  CoordTable(Workspace& workspace, CoorRows coors, int64_t count)
      : coors(coors),
        count(uint32_t(count)),
        slots(uint32_t(lesser<int64_t>(8 * count + 1, kNone))),
        holders(workspace.take<uint32_t>(slots)) {}

  MMV_HD uint32_t home_of(const int32_t* coord) const {
    uint64_t key = 0;
    for (int column = 0; column < coors.columns; ++column) {
      key = key * 0x2545f4914f6cdd1dull + uint32_t(coord[column]);
    }
    return home_slot(scramble(key), slots);
  }

  MMV_HD int32_t find(const int32_t* coord) const {
    for (uint32_t slot = home_of(coord);; slot = next_slot(slot, slots)) {
      const uint32_t holder = holders[slot];
      if (holder == kNone || coors.equal(holder, coord)) return int32_t(holder);
    }
  }
};

struct InsertCoords {
  CoordTable table;

  MMV_HD void operator()(int64_t i) const {
    const int32_t* coord = table.coors.row(i);
    for (uint32_t slot = table.home_of(coord);; slot = next_slot(slot, table.slots)) {
      const uint32_t holder = atomic_swap_if(table.holders + slot, kNone, i);
      if (holder == kNone) return;
      if (table.coors.equal(holder, coord)) {
        atomic_min(table.holders + slot, i);
        return;
      }
    }
  }
};

template <class Executor>
void build_coord_table(Executor& executor, const CoordTable& table) {
  executor.fill(table.holders, 0xff, int64_t(table.slots) * sizeof(uint32_t));
  executor.for_each(table.count, InsertCoords{table});
}

}  // namespace mmvoxel
