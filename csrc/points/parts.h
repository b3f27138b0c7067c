// Which rows each sample has, and how results are numbered. The header has the rules.
#pragma once

#include "runtime/scalars.h"

namespace mmvoxel {

struct RowRange {
  uint32_t start, end;
};

// Whatever the offsets or counts hold, a span lies within the rows, and a sample within the batch.
struct Parts {
  const int32_t *offsets, *counts;
  int64_t samples, rows;

  template <class Args>
  Parts(const Args& args, const int32_t* offsets, const int32_t* counts, int64_t rows)
      : offsets(offsets), counts(counts), rows(rows) {
    samples = args.bounds ? args.bounds - 1 : args.samples;
    if (samples < 1) throw std::length_error("a batch must have at least one sample");
    if (!offsets && !counts && rows % samples) {
      throw std::invalid_argument("without offsets or counts, samples must be of one size");
    }
  }

  MMV_HD RowRange span(int64_t sample) const {
    if (offsets) {
      const int64_t start = sample ? held(offsets[sample], 0) : 0;
      return {uint32_t(start), held(sample + 1 < samples ? offsets[sample + 1] : rows, start)};
    }
    if (!counts) return {uint32_t(sample) * each(), uint32_t(sample + 1) * each()};
    int64_t start = 0;
    for (int64_t before = 0; before < sample; ++before) start += counts[before];
    return {held(start, 0), held(start + counts[sample], held(start, 0))};
  }

  MMV_HD int64_t sample_of(int64_t row) const {
    if (offsets) {
      return count_leading(samples - 1, [&](int64_t s) { return offsets[s + 1] <= row; });
    }
    if (!counts) return uint32_t(row) / each();
    int64_t sample = 0;
    for (int64_t end = counts[0]; end <= row && sample + 1 < samples;) end += counts[++sample];
    return sample;
  }

  // One thread of an op calls this.
  MMV_HD void check() const {
    if (!offsets && !counts) return;
    int64_t total = 0, least = 0;
    for (int64_t sample = 0; sample < samples; ++sample) {
      const int64_t count =
          offsets ? int64_t(offsets[sample + 1]) - offsets[sample] : counts[sample];
      total += count, least = lesser(least, count);
    }
    expect(total == rows && least == 0 && !(offsets && offsets[0]),
           "the samples' counts do not add up to the rows");
  }

 private:
  MMV_HD uint32_t each() const { return uint32_t(rows) / uint32_t(samples); }
  MMV_HD uint32_t held(int64_t row, int64_t least) const {
    return uint32_t(lesser(greater(row, least), rows));
  }
};

template <class Args>
Parts parts_of_points(const Args& args) {
  return {args, args.point_offsets, args.point_counts, args.point_count};
}

// The points, and the centres or picks that go with them.
struct Samples {
  Parts points, centres;

  template <class Args>
  static Samples of(const Args& args) {
    return {parts_of_points(args),
            {args, args.centre_offsets, args.centre_counts, args.centre_count}};
  }

  // Each centre calls this once, so the first can check the counts.
  MMV_HD int64_t sample_of(int64_t centre) const {
    if (centre == 0) points.check(), centres.check();
    return centres.sample_of(centre);
  }
};

struct Numbering {
  int64_t in_sample, padding;
  uint32_t first_row;

  MMV_HD uint32_t skipped_rows() const { return in_sample ? first_row : 0; }

  // For a centre's result number `at`. Either row may be kNone.
  MMV_HD uint32_t of(uint32_t row, int64_t at, uint32_t first_found) const {
    if (row == kNone && padding >= MMV_FIRST_FOUND) row = first_found;
    if (row != kNone) return row - skipped_rows();
    const bool is_minus_one = padding == MMV_MINUS_ONE || (padding == MMV_MARKED && at == 0);
    return is_minus_one ? kNone : first_row - skipped_rows();
  }

  MMV_HD void apply(uint32_t* rows, int64_t k) const {
    if (!in_sample && padding == MMV_MINUS_ONE) return;
    const uint32_t first_found = rows[0];
    for (int64_t at = 0; at < k; ++at) rows[at] = of(rows[at], at, first_found);
  }
};

}  // namespace mmvoxel
