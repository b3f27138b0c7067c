// What a branch's file implies: its levels, the tables that its layers share, and their shapes.
#pragma once

#include <algorithm>

#include "branch/branch_file.h"
#include "branch/ranked_levels.h"
#include "neighbours/levels.h"

namespace mmvoxel {

struct Network {
  struct Table {
    Window window;
    int input_level, output_level;
  };
  struct Layer {
    mmv_convolution_args args;  // with no pointer set, and the capacities for rows
    size_t table;
    bool adds_input;
  };

  mmv_branch_header header;
  mmv_grid grid;
  int64_t max_voxel_rows;  // that the voxelizer could give
  RankedLevels levels{};   // with no pointer set
  std::vector<Table> tables;
  std::vector<Layer> layers;

  explicit Network(const BranchFile& file)
      : header(file.header),
        grid(file.grid),
        max_voxel_rows(header.samples * lesser(header.max_points, header.max_voxels)) {
    mmv_window same{MMV_REGULAR, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
    std::copy_n(header.shape, 3, same.output_shape);
    add_level(Window(same), lesser(header.max_rows, max_voxel_rows));
    for (const mmv_branch_layer& layer : file.layers) add_layer(layer);
    require_within("map size", header.samples * channels() * int64_t(cells(last_level())), 1,
                   INT32_MAX);
  }

  const RankedLevel& last_level() const { return levels.at[levels.count - 1]; }
  int64_t channels() const {
    return layers.empty() ? header.in_channels : layers.back().args.out_channels;
  }
  int32_t map_size(int axis_of_zyx) const {
    return last_level().shape[grid.zyx ? axis_of_zyx : 2 - axis_of_zyx];
  }

  // Each halving of a real cloud leaves about half the rows, and the capacity is about twice those.
  int64_t expected_rows(int level) const {
    return lesser(levels.at[level].capacity, 1 + (levels.at[0].capacity >> (level + 1)));
  }

 private:
  static double cells(const RankedLevel& level) {
    return double(level.shape[0]) * level.shape[1] * level.shape[2];
  }

  void add_level(const Window& window, int64_t max_rows) {
    require_within("number of levels", levels.count + 1, 1, kMaxLevels);
    RankedLevel& level = levels.at[levels.count++];
    double most_rows = double(lesser(header.max_rows, max_voxel_rows));
    for (int axis = 0; axis < 3; ++axis) {
      level.axes[axis] = window.axes[axis];
      level.shape[axis] = window.axes[axis].output_size;
      reach_[axis].pass_through(window.axes[axis]);
      most_rows *= reach_[axis].count;
    }
    const double batch_cells = header.samples * cells(level);
    if (double(levels.word_count) * kWordCells + batch_cells > 0x1p32 - kWordCells) {
      throw std::length_error(
          "the branch's levels have more than the limit of 2^32 cells; use a smaller batch_size");
    }
    level.capacity = int32_t(std::min({double(max_rows), most_rows, batch_cells}));
    level.first_word = levels.word_count;
    levels.word_count += uint32_t(divide_up(int64_t(batch_cells), kWordCells));
  }

  Window window_of(const mmv_branch_layer& layer) const {
    mmv_window window{layer.kind};
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t size = last_level().shape[axis];
      const int64_t room = size + 2 * layer.padding[axis] - layer.kernel[axis] + layer.stride[axis];
      window.kernel[axis] = layer.kernel[axis], window.stride[axis] = layer.stride[axis];
      window.padding[axis] = layer.padding[axis], window.dilation[axis] = layer.dilation[axis];
      window.output_shape[axis] = layer.kind == MMV_SUBMANIFOLD ? size : room / layer.stride[axis];
      require_within("output size", window.output_shape[axis], 1, BranchFile::kMaxRows);
    }
    return Window(window);
  }

  void add_layer(const mmv_branch_layer& layer) {
    const Window window = window_of(layer);
    const int input = levels.count - 1;
    if (layer.kind != MMV_SUBMANIFOLD) add_level(window, layer.max_rows);
    const int output = levels.count - 1;
    const auto is_same = [&](const Table& table) {
      const auto same_taps = [](const WindowAxis& a, const WindowAxis& b) {
        return a.kernel == b.kernel && a.padding == b.padding && a.dilation == b.dilation;
      };
      return table.input_level == input && table.output_level == output &&
             std::equal(window.axes, window.axes + 3, table.window.axes, same_taps);
    };
    const size_t table = std::find_if(tables.begin(), tables.end(), is_same) - tables.begin();
    if (table == tables.size()) tables.push_back({window, input, output});
    mmv_convolution_args args{};
    args.input_rows = levels.at[input].capacity, args.rows = levels.at[output].capacity;
    args.taps = window.taps, args.in_channels = channels(), args.out_channels = layer.out_channels;
    args.dtype = header.dtype, args.allow_tf32 = header.allow_tf32;
    args.relu = layer.relu, args.epsilon = layer.epsilon;
    layers.push_back({args, table, layer.adds_input != 0});
  }

  AxisReach reach_[3];
};

}  // namespace mmvoxel
