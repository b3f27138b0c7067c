// The arithmetic of sparse convolution. convolution.cpp includes this once per instruction set,
// with MMV_TARGET, Vector, its four functions, kWidth and kMostVectors defined.
//
// Every element is one chain of fused multiply-adds in the same order, so the result does not
// depend on the vector width or on how rows are grouped.

// outputs[pair][column...] += inputs[pair] @ weights[:, column...]
template <int kVectors>
MMV_TARGET void multiply_pairs(const Pairs& pairs, const Sizes& sizes, const float* weights,
                               int64_t column) {
  constexpr int kRows = kVectors == kMostVectors ? 6 : 8;
  for (int first = 0; first < pairs.count; first += kRows) {
    const float* inputs[kRows];
    Vector totals[kRows][kVectors];
    MMV_UNROLL for (int r = 0; r < kRows; ++r) {
      const int pair = lesser(first + r, pairs.count - 1);  // a short group repeats its last pair
      inputs[r] = pairs.inputs[pair];
      MMV_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[r][v] = load(pairs.outputs[pair] + column + v * kWidth);
      }
    }
    const float* weight_row = weights + column;
    for (int64_t c = 0; c < sizes.in_channels; ++c, weight_row += sizes.out_channels) {
      Vector factors[kVectors];
      MMV_UNROLL for (int v = 0; v < kVectors; ++v) factors[v] = load(weight_row + v * kWidth);
      MMV_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vector value = repeat(inputs[r][c]);
        MMV_UNROLL for (int v = 0; v < kVectors; ++v) {
          totals[r][v] = multiply_add(value, factors[v], totals[r][v]);
        }
      }
    }
    MMV_UNROLL for (int r = 0; r < kRows; ++r) {
      float* output = pairs.outputs[lesser(first + r, pairs.count - 1)] + column;
      MMV_UNROLL for (int v = 0; v < kVectors; ++v) save(output + v * kWidth, totals[r][v]);
    }
  }
}

// weights[c + r][column...] += sum over pairs of inputs[pair][c + r] * outputs[pair][column...]
template <int kRows, int kVectors>
MMV_TARGET void add_outer_products(const Pairs& pairs, const Sizes& sizes, float* weights,
                                   int64_t c, int64_t column) {
  float* corner = weights + c * sizes.out_channels + column;
  Vector totals[kRows][kVectors];
  MMV_UNROLL for (int r = 0; r < kRows; ++r) {
    MMV_UNROLL for (int v = 0; v < kVectors; ++v) {
      totals[r][v] = load(corner + r * sizes.out_channels + v * kWidth);
    }
  }
  for (int pair = 0; pair < pairs.count; ++pair) {
    Vector factors[kVectors];
    MMV_UNROLL for (int v = 0; v < kVectors; ++v) {
      factors[v] = load(pairs.outputs[pair] + column + v * kWidth);
    }
    MMV_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vector value = repeat(pairs.inputs[pair][c + r]);
      MMV_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[r][v] = multiply_add(value, factors[v], totals[r][v]);
      }
    }
  }
  MMV_UNROLL for (int r = 0; r < kRows; ++r) {
    MMV_UNROLL for (int v = 0; v < kVectors; ++v) {
      save(corner + r * sizes.out_channels + v * kWidth, totals[r][v]);
    }
  }
}

// Covers the output channels from `column` on, with the widest panels that fit.
template <bool kGradient, int kVectors = kMostVectors>
MMV_TARGET void run_panels(const Pairs& pairs, const Sizes& sizes, float* weights, int64_t column) {
  for (; column + kVectors * kWidth <= sizes.out_channels; column += kVectors * kWidth) {
    if constexpr (kGradient) {
      constexpr int kRows = kVectors == kMostVectors ? 4 : 8;
      int64_t c = 0;
      for (; c + kRows <= sizes.in_channels; c += kRows) {
        add_outer_products<kRows, kVectors>(pairs, sizes, weights, c, column);
      }
      for (; c < sizes.in_channels; ++c) {
        add_outer_products<1, kVectors>(pairs, sizes, weights, c, column);
      }
    } else {
      multiply_pairs<kVectors>(pairs, sizes, weights, column);
    }
  }
  if constexpr (kVectors > 1) run_panels<kGradient, kVectors / 2>(pairs, sizes, weights, column);
}
