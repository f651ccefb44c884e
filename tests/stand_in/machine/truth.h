// What really happened in this process, whatever CUPTI reported. truth.py reads it.
#pragma once

#include <cstdint>

namespace stand_in {

// In the order of the fields of truth.Truth.
enum class Count {
  kernels,
  copies,
  memsets,
  graph_launches,
  event_records,
  device_syncs,
  stream_syncs,
  event_syncs,
  stream_waits,
  stream_queries,
  event_queries,
  contexts,
  invalidated_captures,
  flushes,
  forced_flushes,
  flushes_after_fork,
  finalizes,
  dropped_records,
  unfinished_records,
  event_timestamps_in_effect,
  timestamped_events,
  size
};

void count(Count what);
void count_kernel_ending_at(uint64_t end);

}  // namespace stand_in
