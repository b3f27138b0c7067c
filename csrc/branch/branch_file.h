// Reads a branch's file. Nothing in it is trusted: every size is checked before it is used.
#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/portable.h"
#include "voxel_layer.h"

namespace mmvoxel {

inline uint32_t crc32(const char* bytes, int64_t count) {
  std::array<uint32_t, 256> table;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ table[byte] % 2 * 0xedb88320;
  }
  uint32_t sum = kNone;
  for (int64_t i = 0; i < count; ++i) sum = sum >> 8 ^ table[uint8_t(sum ^ bytes[i])];
  return ~sum;
}

inline void require_within(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  throw std::length_error("the branch's " + std::string(name) + " is " + std::to_string(value) +
                          ", but it must be from " + std::to_string(least) + " to " +
                          std::to_string(most));
}

class BranchFile {
 public:
  static constexpr int64_t kMaxRows = 1 << 30, kMaxChannels = 1 << 16;
  mmv_branch_header header;
  mmv_grid grid;
  std::vector<mmv_branch_layer> layers;

  BranchFile(const void* file, int64_t bytes)
      : next_(static_cast<const char*>(file)), left_(bytes) {
    if (bytes < 8 || memcmp(file, "MMVOXELB", 8)) refuse("is not a branch's");
    header = read<mmv_branch_header>();
    if (header.version != MMV_BRANCH_VERSION) {
      refuse("has version " + std::to_string(header.version) + ", which this mmvoxel cannot read");
    }
    const int64_t unchecked = offsetof(mmv_branch_header, samples);
    if (header.checksum != crc32(static_cast<const char*>(file) + unchecked, bytes - unchecked)) {
      refuse("is damaged or cut short");
    }
    grid = read<mmv_grid>();
    check_header();
    while (int64_t(layers.size()) < header.layer_count) {
      layers.push_back(read<mmv_branch_layer>());
      check_last_layer();
    }
  }

  // The next values of the wide dtype, copied so that they are aligned.
  std::vector<char> read_values(int64_t count) {
    const int64_t bytes = count * (header.dtype == MMV_FLOAT64 ? 8 : 4);
    const char* first = take(bytes);
    return {first, first + bytes};
  }

  void require_end() const {
    if (left_) refuse("is longer than its layers");
  }

 private:
  [[noreturn]] static void refuse(const std::string& fault) {
    throw std::invalid_argument("the file " + fault + "; export it again");
  }

  const char* take(int64_t bytes) {
    if (bytes > left_) refuse("is cut short");
    left_ -= bytes, next_ += bytes;
    return next_ - bytes;
  }

  template <class T>
  T read() {
    T value;
    memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  void check_header() const {
    require_within("batch_size", header.samples, 1, 1 << 16);
    require_within("max_points", header.max_points, 1, kMaxRows / header.samples);
    require_within("point_columns", header.point_columns, 3, kMaxChannels);
    require_within("in_channels", header.in_channels, 1, header.point_columns);
    require_within("max_num_points", header.max_num_points, 1, INT32_MAX);
    require_within("max_voxels", header.max_voxels, 1, INT32_MAX);
    require_within("max_rows", header.max_rows, 1, kMaxRows);
    require_within("dtype", header.dtype, MMV_FLOAT32, MMV_BFLOAT16);
    require_within("layer_count", header.layer_count, 1, 1024);
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t size = header.shape[grid.zyx ? 2 - axis : axis];
      require_within("sparse_shape", size, 1, kMaxRows);
      require_within("grid size", grid.shape[axis], 1, size);
    }
  }

  void check_last_layer() const {
    const mmv_branch_layer& layer = layers.back();
    require_within("layer kind", layer.kind, MMV_SUBMANIFOLD, MMV_REGULAR);
    require_within("out_channels", layer.out_channels, 1, kMaxChannels);
    const bool stays = layer.kind == MMV_SUBMANIFOLD;
    if (!stays) require_within("max_rows", layer.max_rows, 1, kMaxRows);
    for (int axis = 0; axis < 3; ++axis) {
      require_within("kernel_size", layer.kernel[axis], 1, 16);
      require_within("stride", layer.stride[axis], 1, stays ? 1 : 16);
      require_within("padding", layer.padding[axis], 0, 1 << 14);
      require_within(stays ? "dilation" : "dilation in a layer that is not submanifold",
                     layer.dilation[axis], 1, stays ? 1 << 10 : 1);
    }
    if (layer.adds_input && !(layers.size() > 2 && stays && (&layer)[-1].kind == layer.kind &&
                              (&layer)[-2].out_channels == layer.out_channels)) {
      refuse("adds a residual of another shape");
    }
  }

  const char* next_;
  int64_t left_;
};

}  // namespace mmvoxel
