// Multiplies by the inputs that are not zero, which after a ReLU is about half of them.
//
// With finite weights, leaving a zero's products out changes no bit of a sum. Each product then
// needs a load of its own, so this pays only for wide layers and enough zeros.
#pragma once

#include "convolution/cpu/tap_rows.h"
#include "runtime/cpu/executor.h"
#include "runtime/scalars.h"
#include "runtime/workspace.h"

namespace mmvoxel {
namespace cpu {

// The weights of a slice of the input channels and as many output channels fit the L1 cache.
constexpr int64_t kSliceChannels = 64;

#if MMV_X86
// A bit for each channel of the slice.
MMV_TARGET_AVX2 inline uint64_t find_nonzeros(const float* slice) {
  uint64_t nonzeros = 0;
  for (int first = 0; first < kSliceChannels; first += 8) {
    const __m256 values = _mm256_loadu_ps(slice + first);
    const __m256 wanted = _mm256_cmp_ps(values, _mm256_setzero_ps(), _CMP_NEQ_UQ);
    nonzeros |= uint64_t(_mm256_movemask_ps(wanted)) << first;
  }
  return nonzeros;
}

// totals[0:64] += slice @ weights, which are four panels of 16 columns, `panel_size` apart.
MMV_TARGET_AVX2 inline void multiply_nonzeros(const float* slice, uint64_t nonzeros,
                                              const float* weights, int64_t panel_size,
                                              float* totals) {
  __m256 sums[8];
#pragma GCC unroll 8
  for (int v = 0; v < 8; ++v) sums[v] = _mm256_loadu_ps(totals + 8 * v);
  for (; nonzeros; nonzeros &= nonzeros - 1) {
    const uint64_t channel = _tzcnt_u64(nonzeros);
    const __m256 value = _mm256_broadcast_ss(slice + channel);
    const float* row = weights + 16 * channel;
#pragma GCC unroll 8
    for (int v = 0; v < 8; ++v) {
      sums[v] =
          _mm256_fmadd_ps(value, _mm256_load_ps(row + v / 2 * panel_size + v % 2 * 8), sums[v]);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < 8; ++v) _mm256_storeu_ps(totals + 8 * v, sums[v]);
}

#else
inline uint64_t find_nonzeros(const float*) { return 0; }
inline void multiply_nonzeros(const float*, uint64_t, const float*, int64_t, float*) {}
#endif

// For AVX2 only. With AVX-512 the loads cost as much as the products that they save.
class NonzeroInputs {
 public:
  NonzeroInputs(Workspace& workspace, const mmv_convolution_args& args, int simd)
      : rows_(args.input_rows),
        channels_(args.in_channels),
        may_pay_(simd == MMV_AVX2 && args.dtype != MMV_FLOAT64 && args.taps > 3 &&
                 channels_ % kSliceChannels == 0 && args.out_channels % kSliceChannels == 0),
        nonzeros_(workspace.take<uint64_t>(may_pay_ ? rows_ * channels_ / kSliceChannels : 0)) {}

  // Returns false and lists nothing if the dense product should be used.
  bool list(Executor& executor, const float* inputs, const float* weights,
            int64_t weight_count) const {
    if (!may_pay_ || !has_enough_zeros(inputs)) return false;
    uint32_t unbounded = 0;
    for (int64_t i = 0; i < weight_count; ++i) {
      unbounded |= (same_bits<uint32_t>(weights[i]) & kFloatInfinity) == kFloatInfinity;
    }
    if (unbounded) return false;
    executor.for_each(rows_, channels_ / kSliceChannels, [&](int64_t row, int64_t slice) {
      nonzeros_[slice * rows_ + row] =
          find_nonzeros(inputs + row * channels_ + slice * kSliceChannels);
    });
    return true;
  }

  // outputs[pair][:columns] += inputs[pair] @ one tap's panels
  MMV_TARGET_AVX2 void multiply(const Pairs<float>& pairs, const float* weights,
                                int64_t columns) const {
    const int64_t channels = channels_;
    for (int64_t first = 0; first < channels; first += kSliceChannels) {
      const uint64_t* const by_row = nonzeros_ + first / kSliceChannels * rows_;
      uint64_t nonzeros[kTileRows];
      for (int pair = 0; pair < pairs.count; ++pair) nonzeros[pair] = by_row[pairs.sources[pair]];
      for (int64_t column = 0; column < columns; column += kSliceChannels) {
        const float* corner = weights + column * channels + first * 16;
        for (int pair = 0; pair < pairs.count; ++pair) {
          for (int line = 0; line < 4; ++line) prefetch(pairs.inputs[pair + 2] + first + 16 * line);
          multiply_nonzeros(pairs.inputs[pair] + first, nonzeros[pair], corner, channels * 16,
                            pairs.outputs[pair] + column);
        }
      }
    }
  }

  bool list(Executor&, const double*, const double*, int64_t) const { return false; }
  void multiply(const Pairs<double>&, const double*, int64_t) const {}

 private:
  // Skipping zeros breaks even when about a quarter of the inputs are zero. This samples 64 rows.
  bool has_enough_zeros(const float* inputs) const {
    int64_t zeros = 0, seen = 0;
    for (int64_t row = 0; row < rows_; row += rows_ / 64 + 1, seen += channels_) {
      zeros += std::count(inputs + row * channels_, inputs + (row + 1) * channels_, 0.0f);
    }
    return 10 * zeros > 3 * seen;
  }

  int64_t rows_, channels_;
  bool may_pay_;
  uint64_t* nonzeros_;  // [slices, rows]
};

}  // namespace cpu
}  // namespace mmvoxel
