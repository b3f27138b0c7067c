// Dropout's mask as a hash of an element's place, so that a backward pass can make it again.
#pragma once

#include <stdexcept>

#include "runtime/portable.h"

namespace mmvoxel {

struct RowMask {
  uint32_t offset, flips, least;
  float scale;

  float factor(uint32_t column) const {
    uint32_t bits = column + offset;
    bits = ((bits ^ bits >> 16) * 0x7feb352du) ^ flips;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return (bits ^ bits >> 16) >= least ? scale : 0;
  }
};

struct DropoutMask {
  uint64_t seed;
  uint32_t least;
  float scale;

  DropoutMask(int64_t seed, double chance) : seed(seed) {
    if (!(chance >= 0 && chance <= 1)) throw std::invalid_argument("chance must be from 0 to 1");
    least = chance < 1 ? uint32_t(chance * 4294967296.0) : kNone;
    scale = chance < 1 ? float(1 / (1 - chance)) : 0;
  }

  RowMask row(int64_t number) const {
    const uint64_t key = scramble(scramble(seed) + number);
    return {uint32_t(key >> 32), uint32_t(key ^ key >> 29), least, scale};
  }
};

}  // namespace mmvoxel
