// What CUPTI's clients have asked for. There is one copy: the last client to set something wins.
#pragma once

#include <cupti.h>

#include <atomic>

namespace stand_in {

struct Settings {
  std::atomic<bool> kinds[CUPTI_ACTIVITY_KIND_COUNT] = {};
  std::atomic<bool> runtime_calls[CUPTI_RUNTIME_TRACE_CBID_SIZE] = {};
  std::atomic<bool> driver_calls[CUPTI_DRIVER_TRACE_CBID_SIZE] = {};
  std::atomic<CUpti_ActivityThreadIdType> thread_id_type = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  std::atomic<bool> event_device_timestamps = false;
  std::atomic<bool> all_sync_records = true;
  std::atomic<uint32_t> flush_period_ms = 0;
  // By CUpti_ActivityAttribute, with the defaults that the header gives.
  std::atomic<size_t> attributes[11] = {3200000, 8388608, 250, 25000, 250, 0, 3, 3, 0, 1, 16777216};
};

inline constinit Settings settings;

}  // namespace stand_in
