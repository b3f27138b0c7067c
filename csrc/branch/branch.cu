// A lidar branch as one sequence of launches: voxelizing, the tables, the layers and the dense map.
#include "branch/network.h"
#include "branch/prepare_points.h"
#include "convolution/packed.h"
#include "neighbours/row_order.h"
#include "runtime/cuda/scan.cuh"
#include "runtime/launch.h"

namespace mmvoxel {
namespace MMV_BACKEND {
namespace {

constexpr bool kOnCuda = Executor::kRunsBlocks;

int64_t element_bytes(int64_t dtype) { return dtype == MMV_FLOAT64 ? 8 : dtype ? 2 : 4; }

void require_pointer(const std::string& name, const void* pointer) {
  if (!pointer) throw std::invalid_argument("the pointer to " + name + " is null");
}

// An op that is given less than no workspace runs nothing, and says what it needs.
template <class Op>
int64_t workspace_of(mmv_context context, const Op& op) {
  int64_t most = 0;
  context.workspace = nullptr, context.workspace_bytes = -1, context.arrays = nullptr;
  for (context.max_simd = MMV_PORTABLE; context.max_simd <= MMV_AVX512; ++context.max_simd) {
    try {
      op(context);
    } catch (const WorkspaceTooSmall& shortage) {
      most = greater(most, shortage.needed_bytes);
    }
  }
  return most;
}

struct Arrays {
  RankedLevels levels;
  void *prepared_points, *means, *scan_scratch, *op_workspace;
  int32_t *coors, *point_counts, *voxel_count;
  std::vector<int32_t*> tables, orders;
  void* features[3];  // in turn a layer's input, its output and its residual

  Arrays(Workspace& workspace, const Network& network, int64_t op_bytes) : levels(network.levels) {
    const int64_t voxels = network.max_voxel_rows;
    const mmv_branch_header& header = network.header;
    prepared_points =
        workspace.take<char>(header.samples * header.max_points * header.point_columns *
                             element_bytes(header.prepares_points ? MMV_FLOAT32 : MMV_FLOAT64));
    means = workspace.take<double>(voxels * header.point_columns);
    coors = workspace.take<int32_t>(voxels * 4);
    point_counts = workspace.take<int32_t>(voxels);
    voxel_count = workspace.take<int32_t>(1);
    uint64_t* words = workspace.take<uint64_t>(levels.word_count);
    uint64_t* ranks = workspace.take<uint64_t>(levels.word_count + 1);
    scan_scratch = workspace.take<char>(Executor::scratch_bytes(levels.word_count));
    for (RankedLevel* level = levels.at; level < levels.at + levels.count; ++level) {
      level->words = words, level->ranks = ranks;
      level->coords = workspace.take<Coord>(level->capacity);
      level->count = workspace.take<int32_t>(1);
    }
    for (const Network::Table& table : network.tables) {
      const int64_t rows = levels.at[table.output_level].capacity;
      tables.push_back(workspace.take<int32_t>(rows * table.window.taps));
      orders.push_back(kOnCuda ? workspace.take<int32_t>(rows) : nullptr);
    }
    int64_t sizes[3] = {network.layers[0].args.input_rows * network.layers[0].args.in_channels};
    for (size_t i = 0; i < network.layers.size(); ++i) {
      const mmv_convolution_args& args = network.layers[i].args;
      sizes[(i + 1) % 3] = greater(sizes[(i + 1) % 3], args.rows * args.out_channels);
    }
    for (int i = 0; i < 3; ++i) {
      features[i] = workspace.take<char>(sizes[i] * element_bytes(header.dtype));
    }
    op_workspace = workspace.take<char>(op_bytes);
  }
};

class Branch : public BranchState {
 public:
  Branch(const mmv_context& context, BranchFile file) : network_(file) {
    Executor executor(context);
    for (Network::Layer& layer : network_.layers) {
#if MMV_RUNS_CUDA_KERNELS
      layer.args.allow_tf32 = layer.args.allow_tf32 && executor.has_tf32();
#endif
      weights_.push_back(executor.keep(pack(file, layer.args)));
    }
    file.require_end();
    // The features are written in whole chunks, so that the first layer need not pad them.
    int64_t& width = network_.layers[0].args.in_channels;
    if (kOnCuda) width = round_up(width, 16 / element_bytes(network_.header.dtype));
    measure_ops(context);
    Workspace nothing{mmv_context{}};
    Arrays{nothing, network_, op_bytes_};
    device = context.device, workspace_bytes = nothing.used_bytes();
  }

  mmv_branch describe() {
    const mmv_branch_header& header = network_.header;
    return {static_cast<BranchState*>(this),
            header.samples,
            header.max_points,
            header.point_columns,
            network_.channels() * network_.map_size(0),
            network_.map_size(1),
            network_.map_size(2),
            header.dtype};
  }

  void enqueue(const mmv_context& context, const mmv_branch_enqueue_args& args) const {
    Executor executor(context);
    Workspace workspace(context);
    const Arrays arrays(workspace, network_, op_bytes_);
    workspace.require();
    mmv_context for_ops = context;
    for_ops.workspace = arrays.op_workspace, for_ops.workspace_bytes = op_bytes_;
    for_ops.arrays = nullptr;
    const RankedLevels& levels = arrays.levels;
    const Voxels voxels{reinterpret_cast<Coord*>(arrays.coors), arrays.voxel_count,
                        levels.at[0].capacity};

    const bool has_dropped_points = voxelize(executor, for_ops, args, arrays);
    const int64_t means_dtype = prepared_dtype(*args.clouds);
    const int64_t voxel_rows = rows_to_launch(voxels.count, voxels.capacity);
    executor.fill(levels.at[0].words, 0, levels.word_count * sizeof(uint64_t));
    executor.for_each(voxel_rows, MarkCells{voxels, levels});
    executor.scan(levels.word_count, CellsInWord{levels.at[0].words}, levels.at[0].ranks,
                  arrays.scan_scratch);
    executor.for_each(levels.word_count,
                      ListCells{voxels, levels, has_dropped_points, args.overflowed});
    fill_tables(executor, arrays);
    with_dtype(network_.header.dtype, [&](auto element) {
      using T = Plain<decltype(element)>;
      executor.for_each(
          voxel_rows,
          PlaceVoxels<T>{voxels, levels.at[0], arrays.means, means_dtype,
                         network_.header.point_columns, network_.header.in_channels,
                         network_.layers[0].args.in_channels, static_cast<T*>(arrays.features[0])});
      run_layers(for_ops, arrays);
      write_map(executor, arrays, static_cast<T*>(args.bev));
    });
  }

 private:
  // On the CPU the true count is free to read, and using it balances the threads better.
  static int64_t rows_to_launch(const int32_t* count, int32_t capacity) {
    return kOnCuda ? capacity : lesser(*count, capacity);
  }

  static std::vector<char> pack(BranchFile& file, mmv_convolution_args args) {
    const int64_t in = args.in_channels, out = args.out_channels;
    std::vector<char> weights = file.read_values(args.taps * in * out), vectors[5];
    for (std::vector<char>& vector : vectors) vector = file.read_values(out);
    args.weights = weights.data(), args.bias = vectors[0].data();
    args.mean = vectors[1].data(), args.variance = vectors[2].data();
    args.gamma = vectors[3].data(), args.beta = vectors[4].data();
    args.weight_dtype = args.norm_dtype = args.dtype == MMV_FLOAT64 ? MMV_FLOAT64 : MMV_FLOAT32;
    args.weight_strides[0] = in * out, args.weight_strides[1] = out, args.weight_strides[2] = 1;
    return pack_layer(args);
  }

  mmv_voxelize_args voxelize_args(const mmv_clouds& clouds) const {
    return {&network_.grid, &clouds, network_.header.max_num_points, network_.header.max_voxels,
            MMV_MEAN_POINT};
  }

  PackedLayer packed(size_t layer, const int32_t* row_count) const {
    const int level = network_.tables[network_.layers[layer].table].output_level;
    return {weights_[layer].get(), row_count, network_.expected_rows(level)};
  }

  // Fewer points or rows never need more.
  void measure_ops(const mmv_context& context) {
    const mmv_branch_header& header = network_.header;
    const std::vector<const void*> points(header.samples);
    std::vector<int64_t> starts;
    for (int64_t sample = 0; sample <= header.samples; ++sample) {
      starts.push_back(sample * header.max_points);
    }
    for (int64_t dtype = MMV_FLOAT32; dtype <= MMV_BFLOAT16; ++dtype) {
      const mmv_clouds clouds{points.data(),        starts.data(), header.samples,
                              header.point_columns, dtype,         4};
      mmv_voxelize_args args = voxelize_args(clouds);
      const auto plan = [&](mmv_context& trial) { voxelize_plan(trial, args); };
      op_bytes_ = greater(op_bytes_, workspace_of(context, plan));
    }
    for (size_t i = 0; i < network_.layers.size(); ++i) {
      const auto layer = [&](mmv_context& trial) {
        convolve_packed(trial, network_.layers[i].args, packed(i, nullptr));
      };
      op_bytes_ = greater(op_bytes_, workspace_of(context, layer));
    }
  }

  int64_t prepared_dtype(const mmv_clouds& raw) const {
    return network_.header.prepares_points ? int64_t(MMV_FLOAT32) : raw.dtype;
  }

  // Returns whether a cloud had more than max_points.
  bool voxelize(Executor& executor, mmv_context& context, const mmv_branch_enqueue_args& frame,
                const Arrays& arrays) const {
    mmv_clouds clouds = *frame.clouds;
    const mmv_branch_header& header = network_.header;
    require_within("number of clouds", clouds.samples, header.samples, header.samples);
    require_within("number of columns", clouds.channels, header.point_columns,
                   header.point_columns);
    require_within("points' dtype", clouds.dtype, MMV_FLOAT32, MMV_BFLOAT16);
    const bool for_map = header.prepares_points != 0;
    const float scale = for_map ? float(header.intensity_scale) : 1;
    std::vector<const void*> prepared;
    std::vector<int64_t> starts{0};
    for (int64_t sample = 0; sample < clouds.samples; ++sample) {
      const int64_t points = clouds.starts[sample + 1] - clouds.starts[sample];
      require_within("number of points", points, 0, INT64_MAX);
      starts.push_back(starts.back() + lesser(points, header.max_points));
      if (points) require_pointer("a cloud's points", clouds.points[sample]);
      with_dtype(prepared_dtype(clouds), [&](auto element) {
        using T = Plain<decltype(element)>;
        T* rows = static_cast<T*>(arrays.prepared_points) + starts[sample] * clouds.channels;
        executor.for_each(starts.back() - starts[sample],
                          PreparePoints<T>{clouds.points[sample], clouds.dtype, clouds.channels,
                                           scale, !for_map, rows});
        prepared.push_back(rows);
      });
    }
    clouds.points = prepared.data(), clouds.dtype = prepared_dtype(clouds);
    const bool drops = starts.back() < clouds.starts[clouds.samples] - clouds.starts[0];
    clouds.starts = starts.data(), clouds.coor_columns = 4;
    mmv_voxelize_args args = voxelize_args(clouds);
    args.device_count = arrays.voxel_count, args.overflowed = frame.overflowed;
    args.features = arrays.means, args.coors = arrays.coors, args.counts = arrays.point_counts;
    voxelize_plan(context, args);
    args.rows = kOnCuda ? arrays.levels.at[0].capacity : *arrays.voxel_count;
    voxelize_write(context, args);
    return drops;
  }

  void fill_tables(Executor& executor, const Arrays& arrays) const {
    std::vector<TableToOrder> to_order;
    for (size_t i = 0; i < network_.tables.size(); ++i) {
      const Network::Table& table = network_.tables[i];
      const RankedLevel& outputs = arrays.levels.at[table.output_level];
      const WindowAxis* axes = table.window.axes;
      executor.for_each(rows_to_launch(outputs.count, outputs.capacity),
                        axes[0].kernel * axes[1].kernel,
                        FillTable{arrays.levels.at[table.input_level],
                                  outputs,
                                  {axes[0], axes[1], axes[2]},
                                  arrays.tables[i]});
      to_order.push_back({arrays.tables[i],
                          arrays.orders[i],
                          {outputs.count, outputs.capacity},
                          table.window.taps});
    }
#if MMV_RUNS_CUDA_KERNELS
    order_rows(executor, to_order);
#endif
  }

  void run_layers(mmv_context& context, const Arrays& arrays) const {
    for (size_t i = 0; i < network_.layers.size(); ++i) {
      const Network::Layer& layer = network_.layers[i];
      const Network::Table& table = network_.tables[layer.table];
      const RankedLevel &inputs = arrays.levels.at[table.input_level],
                        &outputs = arrays.levels.at[table.output_level];
      mmv_convolution_args args = layer.args;
      args.input_rows = rows_to_launch(inputs.count, inputs.capacity);
      args.rows = rows_to_launch(outputs.count, outputs.capacity);
      args.table = arrays.tables[layer.table], args.order = arrays.orders[layer.table];
      args.inputs = arrays.features[i % 3], args.outputs = arrays.features[(i + 1) % 3];
      args.residual = layer.adds_input ? arrays.features[(i + 2) % 3] : nullptr;
      convolve_packed(context, args, packed(i, outputs.count));
    }
  }

  template <class T>
  void write_map(Executor& executor, const Arrays& arrays, T* map) const {
    const uint32_t channels = uint32_t(network_.channels()), depth = network_.map_size(0);
    const uint32_t height = network_.map_size(1), width = network_.map_size(2);
    const uint32_t groups = uint32_t(divide_up(channels, WriteMap<T>::kChannels));
    const T* features = static_cast<const T*>(arrays.features[network_.layers.size() % 3]);
    executor.for_each(network_.header.samples * groups * depth * height, width,
                      WriteMap<T>{arrays.levels.at[arrays.levels.count - 1], network_.grid.zyx != 0,
                                  channels, groups, depth, height, width, features, map});
  }

  Network network_;
  std::vector<std::shared_ptr<void>> weights_;
  int64_t op_bytes_ = 0;  // the workspace that the ops use in turn
};

}  // namespace

void branch_create(mmv_context& context, mmv_branch_create_args& args) {
  require_pointer("the branch", args.branch);
  *args.branch = {};
  if (args.file_bytes) require_pointer("the file", args.file);
  *args.branch = (new Branch(context, BranchFile(args.file, args.file_bytes)))->describe();
}

void branch_enqueue(mmv_context& context, mmv_branch_enqueue_args& args) {
  require_pointer("the branch", args.branch);
  require_pointer("the clouds", args.clouds);
  require_pointer("the clouds' points", args.clouds->points);
  require_pointer("the clouds' starts", args.clouds->starts);
  require_pointer("bev", args.bev);
  require_pointer("overflowed", args.overflowed);
  const auto* state = static_cast<const BranchState*>(args.branch->state);
  if (!state || state->device != context.device) {
    throw std::invalid_argument("the branch was not created on this context's device");
  }
  static_cast<const Branch*>(state)->enqueue(context, args);
}

}  // namespace MMV_BACKEND
}  // namespace mmvoxel
