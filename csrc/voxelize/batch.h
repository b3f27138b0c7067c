// Several clouds, addressed by one running point index without being copied together.
#pragma once

#include "runtime/workspace.h"

namespace mmvoxel {

struct Cloud {
  const void* points;
  uint32_t start, end;
  int32_t sample;
};

inline Cloud cloud_at(const mmv_clouds& clouds, int64_t sample) {
  return {clouds.points[sample], uint32_t(clouds.starts[sample]),
          uint32_t(clouds.starts[sample + 1]), int32_t(sample)};
}

inline int64_t point_count(const mmv_clouds& clouds) { return clouds.starts[clouds.samples]; }

struct VoxelTally {
  uint32_t rows, notices;
};

// The clouds travel as kernel arguments: a CUDA graph cannot capture a copy from host memory.
struct StoreClouds {
  static constexpr int kCapacity = 64;
  Cloud clouds[kCapacity];
  Cloud* table;

  MMV_HD void operator()(int64_t i) const { table[i] = clouds[i]; }
};

struct Batch {
  Cloud first;  // so that a single cloud needs no table
  Cloud* table;
  int32_t samples, channels, coor_columns;

  Batch(const mmv_clouds& clouds, Workspace& workspace)
      : first(cloud_at(clouds, 0)),
        table(workspace.take<Cloud>(clouds.samples > 1 ? clouds.samples : 0)),
        samples(int32_t(clouds.samples)),
        channels(int32_t(clouds.channels)),
        coor_columns(int32_t(clouds.coor_columns)) {}

  template <class Executor>
  void upload(Executor& executor, const mmv_clouds& clouds) const {
    for (int done = 0; samples > 1 && done < samples; done += StoreClouds::kCapacity) {
      StoreClouds part{{}, table + done};
      const int count = lesser(samples - done, +StoreClouds::kCapacity);
      for (int i = 0; i < count; ++i) part.clouds[i] = cloud_at(clouds, done + i);
      executor.for_each(count, part);
    }
  }

  MMV_HD Cloud cloud(int sample) const { return sample == 0 ? first : table[sample]; }

  MMV_HD Cloud cloud_of(uint32_t point) const {
    int low = 0, high = samples - 1;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (point < table[middle].end) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return cloud(low);
  }

  template <class T>
  MMV_HD const T* point(const Cloud& cloud, uint32_t index) const {
    return static_cast<const T*>(cloud.points) + int64_t(index - cloud.start) * channels;
  }
};

}  // namespace mmvoxel
