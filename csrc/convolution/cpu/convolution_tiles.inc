// The arithmetic of sparse convolution. convolution.cpp includes this once per instruction set,
// with MMV_TARGET, the four vector functions, kVectorBytes and kMaxVectors defined.
//
// Every element is one chain of fused multiply-adds in the same order, so the result does not
// depend on the vector width or on how rows are grouped.

template <class W>
constexpr int kWidth = kVectorBytes / sizeof(W);

// Where a column's first weight is. The next input channel's is kPanel further.
template <class W>
W* column_of(W* weights, const Sizes& sizes, int64_t column) {
  return weights + column / kPanel<W> * kPanel<W> * sizes.in_channels + column % kPanel<W>;
}

// outputs[pair][from:to] += inputs[pair] @ weights[:, from:to]
template <int kVectors, class W>
MMV_TARGET void multiply_pairs(const Pairs<W>& pairs, const Sizes sizes, W* weights, int64_t from,
                               int64_t to, Upcoming& upcoming) {
  constexpr int kRows = kVectors == kMaxVectors ? 6 : 8, kAhead = kVectors == 1 ? 2 * kRows : kRows;
  static_assert(kRows + kAhead <= Pairs<W>::kRepeats);
  const int64_t in_channels = sizes.in_channels, panel_size = in_channels * kPanel<W>;
  for (int first = 0; first < pairs.count; first += kRows) {
    const W* inputs[kRows];
    MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) inputs[r] = pairs.inputs[first + r];
    W* const* const outputs = pairs.outputs + first;
    upcoming.fetch();
    for (int64_t column = from; column < to; column += kVectors * kWidth<W>) {
      decltype(repeat(W{})) totals[kRows][kVectors], factors[kVectors];
      MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) {
        const W* later = pairs.inputs[first + r + kAhead] + (column - from);
        MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
          if (v * kWidth<W> % kPanel<W> == 0) prefetch(later + v * kWidth<W>);
          totals[r][v] = load(outputs[r] + column + v * kWidth<W>);
        }
      }
      const W* weight_row = column_of(weights, sizes, column);
#pragma GCC unroll 4
      for (int64_t c = 0; c < in_channels; ++c, weight_row += kPanel<W>) {
        MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
          factors[v] = load(weight_row + v * (kWidth<W> == kPanel<W> ? panel_size : kWidth<W>));
        }
        MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) {
          const auto value = repeat(inputs[r][c]);
          MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
            totals[r][v] = multiply_add(value, factors[v], totals[r][v]);
          }
        }
      }
      MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) {
        MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v)
            save(outputs[r] + column + v * kWidth<W>, totals[r][v]);
      }
    }
  }
}

// weights[c + r][column...] += sum over pairs of inputs[pair][c + r] * outputs[pair][column...]
template <int kRows, int kVectors, class W>
MMV_TARGET void add_outer_products(const Pairs<W>& pairs, const Sizes& sizes, W* weights, int64_t c,
                                   int64_t column) {
  decltype(repeat(W{})) totals[kRows][kVectors], factors[kVectors];
  MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
    const W* corner = column_of(weights, sizes, column + v * kWidth<W>) + c * kPanel<W>;
    MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) totals[r][v] = load(corner + r * kPanel<W>);
  }
  for (int pair = 0; pair < pairs.count; ++pair) {
    MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
      factors[v] = load(pairs.outputs[pair] + column + v * kWidth<W>);
    }
    MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) {
      const auto value = repeat(pairs.inputs[pair][c + r]);
      MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
        totals[r][v] = multiply_add(value, factors[v], totals[r][v]);
      }
    }
  }
  MMV_IN_REGISTERS for (int v = 0; v < kVectors; ++v) {
    W* corner = column_of(weights, sizes, column + v * kWidth<W>) + c * kPanel<W>;
    MMV_IN_REGISTERS for (int r = 0; r < kRows; ++r) save(corner + r * kPanel<W>, totals[r][v]);
  }
}

// Covers the input channels from `c` on, as many at a time as the registers hold.
template <int kRows, int kVectors, class W>
MMV_TARGET void add_all_outer_products(const Pairs<W>& pairs, const Sizes& sizes, W* weights,
                                       int64_t c, int64_t column) {
  for (; c + kRows <= sizes.in_channels; c += kRows) {
    add_outer_products<kRows, kVectors>(pairs, sizes, weights, c, column);
  }
  if constexpr (kRows > 1) {
    add_all_outer_products<kRows == 6 ? 4 : kRows / 2, kVectors>(pairs, sizes, weights, c, column);
  }
}

// Covers the output channels from `column` on, with as many vectors at a time as fit.
template <class W, bool kGradient, int kVectors = kMaxVectors>
MMV_TARGET void run_panels(const Pairs<W>& pairs, const Sizes& sizes, W* weights, int64_t column,
                           Upcoming& upcoming) {
  constexpr int64_t kStep = kVectors * kWidth<W>;
  if constexpr (!kGradient && kWidth<W> < kPanel<W>) {
    // Narrow vectors read the weights slowly enough for L2, so each input is fetched only once.
    multiply_pairs<kVectors>(pairs, sizes, weights, column, sizes.columns, upcoming);
  } else {
    for (; column + kStep <= sizes.columns; column += kStep) {
      if constexpr (kGradient) {
        add_all_outer_products<kVectors == kMaxVectors ? 6 : 8, kVectors>(pairs, sizes, weights, 0,
                                                                          column);
      } else {
        multiply_pairs<kVectors>(pairs, sizes, weights, column, column + kStep, upcoming);
      }
    }
    if constexpr (kStep > kPanel<W>) {
      run_panels<W, kGradient, kVectors / 2>(pairs, sizes, weights, column, upcoming);
    }
  }
}
