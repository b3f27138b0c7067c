// How the implicit GEMM's totals become outputs, four channels at a time.
#pragma once

#include "convolution/operands.h"

namespace mmvoxel {

// Of each 16 columns of a product, a thread holds 2t, 2t + 1, 2t + 8 and 2t + 9. The weights are
// packed so that those are four adjacent channels.
MMV_HD int column_of_channel(int out) { return (out & ~14) | (out & 2) << 2 | (out & 12) >> 1; }

template <class T>
struct Outputs {
  using W = Wide<T>;
  T* values;
  const T* residual;
  const Affine<W>* affines;
  Pack<W, 4>* slice_totals;  // [slices, capacity, row_packs], if there are several slices
  RowCount rows;
  int32_t channels, row_packs, slices;
  bool relu, packs_are_aligned;

  MMV_HD Pack<W, 4>& slice_total(int64_t slice, int row, int out) const {
    return slice_totals[(slice * rows.capacity + row) * row_packs + out / 4];
  }

  MMV_HD void write(int row, int out, const Pack<W, 4>& totals) const {
    const int count = lesser(4, channels - out);
    if (count <= 0) return;
    const int64_t at = int64_t(row) * channels + out;
    const auto affine = *reinterpret_cast<const Pack<Affine<W>, 4>*>(affines + out);
    Pack<T, 4> pack = residual ? load_pack(residual + at, count) : Pack<T, 4>{};
    MMV_UNROLL for (int i = 0; i < 4; ++i) {
      store(pack.at[i],
            finish(totals.at[i], affine.at[i].scale, affine.at[i].shift, widen(pack.at[i]), relu));
    }
    store_pack(values + at, count, pack);
  }

 private:
  MMV_HD Pack<T, 4> load_pack(const T* from, int count) const {
    if (packs_are_aligned) return *reinterpret_cast<const Pack<T, 4>*>(from);
    Pack<T, 4> pack;
    MMV_UNROLL for (int i = 0; i < 4; ++i) pack.at[i] = from[lesser(i, count - 1)];
    return pack;
  }

  MMV_HD void store_pack(T* to, int count, const Pack<T, 4>& pack) const {
    if (packs_are_aligned) {
      *reinterpret_cast<Pack<T, 4>*>(to) = pack;
      return;
    }
    MMV_UNROLL for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] = pack.at[i];
    }
  }
};

template <class T>
struct AddTapSlices {
  Outputs<T> outputs;

  MMV_HD void operator()(int64_t row, int64_t pack) const {
    const int out = 4 * int(pack);
    if (row >= outputs.rows.get() || out >= outputs.channels) return;
    Pack<Wide<T>, 4> totals{};
    for (int slice = 0; slice < outputs.slices; ++slice) {
      const Pack<Wide<T>, 4> part = outputs.slice_total(slice, int(row), out);
      MMV_UNROLL for (int i = 0; i < 4; ++i) totals.at[i] += part.at[i];
    }
    outputs.write(int(row), out, totals);
  }
};

}  // namespace mmvoxel
