// Cuts a batch into tasks that each lie within one sample.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/portable.h"

namespace mmvoxel {
namespace cpu {

struct Chunk {
  int64_t sample;
  uint32_t from, to;  // within the sample
};

template <class SizeOf>
std::vector<Chunk> cut_into_chunks(int64_t samples, int64_t max_size, const SizeOf& size_of) {
  std::vector<Chunk> chunks;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t size = size_of(sample);
    for (int64_t from = 0; from < size; from += max_size) {
      chunks.push_back({sample, uint32_t(from), uint32_t(std::min(size, from + max_size))});
    }
  }
  return chunks;
}

}  // namespace cpu
}  // namespace mmvoxel
