// exp and log from their series. Unlike the C library's, they run on a CPU's vectors, and they give
// the same bits on every device.
#pragma once

#include <cmath>

#include "runtime/scalars.h"

namespace mmvoxel {

// For x up to 0. Results under the least normal number are 0.
template <class W>
MMV_HD W exp_of_negative(W x) {
  constexpr bool kIsDouble = sizeof(W) == 8;
  using Bits = std::conditional_t<kIsDouble, uint64_t, uint32_t>;
  constexpr W kLeast = kIsDouble ? -708 : -87, kLog2High = 0.693359375;
  constexpr W kLog2Low = -2.12194440054690582e-4;
  // Adding this rounds to a whole number, which the low bits of the sum then hold.
  constexpr W kRounder = kIsDouble ? 6755399441055744.0 : 12582912.0;
  const W shifted = std::fma(x, W(1.44269504088896341), kRounder), halvings = shifted - kRounder;
  const W rest = std::fma(halvings, -kLog2Low, std::fma(halvings, -kLog2High, x));
  double factorial = kIsDouble ? 6227020800 : 5040;
  W sum = W(1 / factorial);
  MMV_ALWAYS_UNROLL for (int term = kIsDouble ? 13 : 7; term > 0; --term) {
    factorial /= term;
    sum = std::fma(sum, rest, W(1 / factorial));
  }
  const Bits exponent = same_bits<Bits>(shifted) << (kIsDouble ? 52 : 23);
  return x < kLeast ? 0 : sum * same_bits<W>(Bits(exponent + same_bits<Bits>(W(1))));
}

// log(1 + x), for x from 0 to 1.
template <class W>
MMV_HD W log_of_one_plus(W x) {
  const W ratio = x / (2 + x), square = ratio * ratio;
  W sum = 0;
  MMV_ALWAYS_UNROLL for (int power = sizeof(W) == 8 ? 33 : 15; power > 0; power -= 2) {
    sum = W(2.0 / power) + sum * square;
  }
  return sum * ratio;
}

}  // namespace mmvoxel
