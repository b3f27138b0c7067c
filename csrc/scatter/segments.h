// Lists of members, one list an output row, and their reduction in a fixed order.
#pragma once

#include "runtime/scalars.h"
#include "runtime/workspace.h"

namespace mmvoxel {

// Long segments are summed in runs, so that no thread walks a whole crowded voxel.
constexpr uint32_t kRun = 256;

// Row r's members are members[begin[r]] up to members[end[r]], ascending.
struct Segments {
  const uint32_t* members;
  const uint32_t* member_rows;  // the row at each position; null if no segment exceeds a run
  const uint32_t* begin;
  const uint32_t* end;
  uint32_t positions, rows;
  uint32_t limit;  // members past this many are ignored

  MMV_HD uint32_t count(int64_t row) const {
    return row < rows ? lesser(end[row] - begin[row], limit) : 0;
  }
};

// Finds the segments in sorted rows. For a row that never occurs, begin and end are not written.
struct MarkSegments {
  const uint32_t* member_rows;
  uint32_t* begin;
  uint32_t* end;
  uint32_t positions, rows;

  MMV_HD void operator()(int64_t position) const {
    const uint32_t row = member_rows[position];
    if (row >= rows) return;
    store_if(position == 0 || member_rows[position - 1] != row, begin + row, position);
    store_if(position + 1 == positions || member_rows[position + 1] != row, end + row,
             position + 1);
  }
};

// A source maps a member to its values and weight.
template <class T>
struct MatrixRows {
  using Element = T;
  const T* values;
  int64_t channels;

  MMV_HD const T* row(uint32_t member) const { return values + member * channels; }
  MMV_HD Wide<T> apply_weight(uint32_t, Wide<T> value) const { return value; }
};

struct Sum {
  template <class W>
  static MMV_HD W identity() {
    return 0;
  }
  template <class W>
  static MMV_HD W combine(W total, W value) {
    return total + value;
  }
};

struct Max {
  template <class W>
  static MMV_HD W identity() {
    return -same_bits<float>(kFloatInfinity);
  }
  template <class W>
  static MMV_HD W combine(W total, W value) {
    return value > total ? value : total;
  }
};

template <class Source, class Op, int kLanes>
struct Reduction {
  using T = typename Source::Element;
  using W = Wide<T>;
  static constexpr int kLoadsAtOnce = 8;

  Source source;
  Segments segments;
  int64_t channels;
  W* run_totals;  // [positions / kRun + 1, channels]

  // Reduces one run of `lanes` channels. A constant count keeps the totals in registers.
  template <class Count>
  MMV_HD void fold(uint32_t from, uint32_t to, int64_t channel, Count lanes, W* totals) const {
    for (int lane = 0; lane < lanes; ++lane) totals[lane] = Op::template identity<W>();
    uint32_t position = from;
    // A GPU's thread would wait for each load in turn, so it starts several before it adds any.
    for (; kLanes == 1 && position + kLoadsAtOnce <= to; position += kLoadsAtOnce) {
      W terms[kLoadsAtOnce];
      MMV_UNROLL for (int i = 0; i < kLoadsAtOnce; ++i) {
        const uint32_t member = segments.members[position + i];
        terms[i] = source.apply_weight(member, widen(source.row(member)[channel]));
      }
      MMV_UNROLL for (W term : terms) totals[0] = Op::combine(totals[0], term);
    }
    for (; position < to; ++position) {
      if (kLanes > 1) fetch_ahead(position, channel, lanes);
      const uint32_t member = segments.members[position];
      const T* values = source.row(member) + channel;
      for (int lane = 0; lane < lanes; ++lane) {
        totals[lane] = Op::combine(totals[lane], source.apply_weight(member, widen(values[lane])));
      }
    }
  }

  MMV_HD void fetch_ahead(uint32_t position, int64_t channel, int lanes) const {
    const uint32_t member = segments.members[lesser(position + 24, segments.positions - 1)];
    if (member == kNone) return;
    const T* values = source.row(member) + channel;
    for (int lane = 0; lane < lanes; lane += 64 / sizeof(T)) prefetch(values + lane);
  }
};

// Totals every run but a segment's first. Such runs start at least kRun apart, so each block of
// kRun positions holds the start of one at most, and it belongs to the block's first row.
template <class Source, class Op, int kLanes>
struct ReduceLaterRuns {
  Reduction<Source, Op, kLanes> job;

  MMV_HD void operator()(int64_t block, int64_t lane_group) const {
    const Segments& segments = job.segments;
    const uint32_t row = segments.member_rows[block * kRun];
    if (row >= segments.rows) return;
    const uint32_t begin = segments.begin[row], end = begin + segments.count(row);
    const uint32_t from = block * kRun + begin % kRun;
    if (from == begin || from >= end) return;
    const int64_t channel = lane_group * kLanes;
    const int lanes = lesser<int64_t>(kLanes, job.channels - channel);
    typename Reduction<Source, Op, kLanes>::W totals[kLanes];
    job.fold(from, lesser(from + kRun, end), channel, lanes, totals);
    for (int lane = 0; lane < lanes; ++lane) {
      job.run_totals[block * job.channels + channel + lane] = totals[lane];
    }
  }
};

struct Divisor {
  bool by_members;
  const int32_t* by_counts;  // a count of 0 gives a row of zeros
};

template <class Source, class Op, int kLanes>
struct ReduceRows {
  using Job = Reduction<Source, Op, kLanes>;
  using W = typename Job::W;

  Job job;
  Divisor divisor;
  typename Job::T* output;

  MMV_HD void operator()(int64_t row, int64_t lane_group) const {
    const int64_t channel = lane_group * kLanes;
    if (kLanes == 1 || channel + kLanes <= job.channels) {
      reduce(row, channel, ConstantCount<kLanes>{});
    } else {
      reduce(row, channel, int(job.channels - channel));
    }
  }

  template <class Count>
  MMV_HD void reduce(int64_t row, int64_t channel, Count lanes) const {
    uint32_t count = job.segments.count(row);
    const W share = divisor.by_counts ? W(divisor.by_counts[row]) : divisor.by_members ? count : 1;
    if (share == 0) count = 0;
    const uint32_t begin = count ? job.segments.begin[row] : 0;
    W totals[kLanes];
    job.fold(begin, begin + lesser(count, +kRun), channel, lanes, totals);
    for (uint32_t from = begin + kRun; from < begin + count; from += kRun) {
      const W* run = job.run_totals + from / kRun * job.channels + channel;
      for (int lane = 0; lane < lanes; ++lane) totals[lane] = Op::combine(totals[lane], run[lane]);
    }
    if (count && share != 1) {
      for (int lane = 0; lane < lanes; ++lane) totals[lane] /= share;
    }
    auto* to = output + row * job.channels + channel;
    for (int lane = 0; lane < lanes; ++lane) store(to[lane], totals[lane]);
  }
};

inline void* take_run_totals(Workspace& workspace, int64_t positions, int64_t channels) {
  return workspace.take<double>(positions > kRun ? divide_up(positions, kRun) * channels : 0);
}

template <class Op, class Executor, class Source>
void reduce_segments(Executor& executor, const Source& source, const Segments& segments,
                     int64_t channels, Divisor divisor, void* run_totals, int64_t rows,
                     void* output) {
  constexpr int kLanes = Executor::kLanes;
  using Job = Reduction<Source, Op, kLanes>;
  const Job job{source, segments, channels, static_cast<typename Job::W*>(run_totals)};
  const int64_t lane_groups = divide_up(channels, kLanes);
  if (segments.member_rows && lesser(segments.positions, segments.limit) > kRun) {
    executor.for_each(divide_up(segments.positions, kRun), lane_groups,
                      ReduceLaterRuns<Source, Op, kLanes>{job});
  }
  executor.for_each(
      rows, lane_groups,
      ReduceRows<Source, Op, kLanes>{job, divisor, static_cast<typename Job::T*>(output)});
}

}  // namespace mmvoxel
