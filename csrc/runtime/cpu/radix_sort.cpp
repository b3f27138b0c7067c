// The CPU executor's stable sort.
#include <utility>

#include "runtime/cpu/executor.h"

namespace mmvoxel {
namespace cpu {
namespace {

constexpr int kMaxDigitBits = 10;
constexpr int64_t kMaxParts = 16;
constexpr int64_t kMinPartSize = 16384;

int64_t max_parts(int64_t count) { return std::min(kMaxParts, count / kMinPartSize + 1); }

}  // namespace

int64_t Executor::scratch_bytes(int64_t count) {
  return max_parts(count) * sizeof(uint32_t) << kMaxDigitBits;
}

SortBuffers Executor::sort(const SortBuffers& buffers, int64_t count, int bits, void* scratch,
                           bool copies_back) {
  if (count == 0) return buffers;
  const int passes = int(divide_up(bits, kMaxDigitBits));
  const int digit_bits = int(divide_up(bits, passes));
  const uint32_t digits = 1u << digit_bits;
  const int64_t parts = std::min(context_.threads, max_parts(count));
  uint32_t* const places = static_cast<uint32_t*>(scratch);  // [parts, digits]
  SortBuffers at = buffers;

  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto for_each_key = [&](auto visit) {
      parallel_for(context_, parts, [&](int64_t part) {
        const SortBuffers local = at;
        const uint32_t mask = digits - 1, low_bit = shift;
        uint32_t* own_places = places + part * digits;
        for (int64_t i = count * part / parts, end = count * (part + 1) / parts; i < end; ++i) {
          visit(local, i, own_places[local.keys[i] >> low_bit & mask]);
        }
      });
    };
    std::fill_n(places, parts * digits, 0);
    for_each_key([](const SortBuffers&, int64_t, uint32_t& tally) { ++tally; });
    uint32_t total = 0;
    for (uint32_t digit = 0; digit < digits; ++digit) {
      for (int64_t part = 0; part < parts; ++part) {
        const uint32_t tally = std::exchange(places[part * digits + digit], total);
        total += tally;
      }
    }
    for_each_key([](const SortBuffers& pairs, int64_t i, uint32_t& place) {
      const uint32_t to = place++;
      // The hardware prefetcher cannot follow this many streams.
      prefetch(pairs.spare_keys + to + 16);
      prefetch(pairs.spare_values + to + 16);
      pairs.spare_keys[to] = pairs.keys[i];
      pairs.spare_values[to] = pairs.values[i];
    });
    at = {at.spare_keys, at.spare_values, at.keys, at.values};
  }
  if (at.keys == buffers.keys || !copies_back) return at;
  parallel_for(context_, 2, [&](int64_t half) {
    std::copy_n(half ? at.values : at.keys, count, half ? buffers.values : buffers.keys);
  });
  return buffers;
}

}  // namespace cpu
}  // namespace mmvoxel
