// libcupti: the activity API.
#include <cstring>

#include "../machine/truth.h"
#include "../tracing/buffers.h"
#include "../tracing/calls.h"
#include "../tracing/records.h"
#include "../tracing/settings.h"
#include "../tracing/subscriber.h"
#include "refusals.h"

using namespace stand_in;

namespace {

void note_event_timestamps() {
  if (settings.event_device_timestamps && settings.kinds[CUPTI_ACTIVITY_KIND_CUDA_EVENT]) {
    count(Count::event_timestamps_in_effect);
  }
}

// Switching a whole kind overrides what was set for single calls.
CUptiResult switch_kind(CUpti_ActivityKind kind, bool on) {
  if (kind <= CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT)
    return CUPTI_ERROR_INVALID_KIND;
  const bool clashes =
      (kind == CUPTI_ACTIVITY_KIND_KERNEL && settings.kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) ||
      (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && settings.kinds[CUPTI_ACTIVITY_KIND_KERNEL]);
  if (on && clashes) return CUPTI_ERROR_NOT_COMPATIBLE;
  settings.kinds[kind] = on;
  if (kind == CUPTI_ACTIVITY_KIND_RUNTIME)
    std::fill_n(settings.runtime_calls, std::size(settings.runtime_calls), on);
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER)
    std::fill_n(settings.driver_calls, std::size(settings.driver_calls), on);
  if (kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT) note_event_timestamps();
  return CUPTI_SUCCESS;
}

template <size_t Size>
CUptiResult switch_call(std::atomic<bool> (&calls)[Size], CUpti_CallbackId id, bool on) {
  if (id >= Size) return CUPTI_ERROR_INVALID_PARAMETER;
  calls[id] = on;
  return CUPTI_SUCCESS;
}

size_t attribute_size(CUpti_ActivityAttribute attribute) {
  const bool is_flag = attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER ||
                       attribute == CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED ||
                       attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER;
  return is_flag ? sizeof(uint8_t) : sizeof(size_t);
}

CUptiResult check_attribute(CUpti_ActivityAttribute attribute, const size_t* size, const void* value) {
  if (!size || !value || size_t(attribute) >= std::size(settings.attributes))
    return CUPTI_ERROR_INVALID_PARAMETER;
  return *size < attribute_size(attribute) ? CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT : CUPTI_SUCCESS;
}

bool is_external_kind(CUpti_ExternalCorrelationKind kind) {
  return kind > CUPTI_EXTERNAL_CORRELATION_KIND_INVALID && kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE;
}

}  // namespace

extern "C" {

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  MAY_REFUSE(kind);
  return switch_kind(kind, true);
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  MAY_REFUSE(kind);
  const CUptiResult result = cuptiActivityEnable(kind);
  for (int device = 0; kind == CUPTI_ACTIVITY_KIND_CONTEXT && device < kDeviceCount; device++) {
    if (const Context* context = existing_context(device)) report_context(*context);
  }
  return result;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  MAY_REFUSE(kind);
  return switch_kind(kind, false);
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t on) {
  MAY_REFUSE(id);
  return switch_call(settings.runtime_calls, id, on);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t on) {
  MAY_REFUSE(id);
  return switch_call(settings.driver_calls, id, on);
}

CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t on) {
  MAY_REFUSE();
  settings.event_device_timestamps = on;
  note_event_timestamps();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableAllSyncRecords(uint8_t on) {
  MAY_REFUSE();
  settings.all_sync_records = on;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  MAY_REFUSE();
  if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
  register_buffer_callbacks(request, complete);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  MAY_REFUSE();
  if (!clock) return CUPTI_ERROR_INVALID_PARAMETER;
  set_client_clock(clock);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  MAY_REFUSE(flags);
  return flush_buffers(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

CUptiResult cuptiActivityFlushPeriod(uint32_t milliseconds) {
  MAY_REFUSE();
  settings.flush_period_ms = milliseconds;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  MAY_REFUSE();
  if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + record_size(*record) : buffer;
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (!record_size(next)) return CUPTI_ERROR_INVALID_KIND;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  MAY_REFUSE();
  if (!dropped) return CUPTI_ERROR_INVALID_PARAMETER;
  *dropped = take_dropped_count();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
  MAY_REFUSE(attribute);
  if (const CUptiResult error = check_attribute(attribute, size, value)) return error;
  const size_t stored = settings.attributes[attribute];
  memcpy(value, &stored, *size = attribute_size(attribute));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
  MAY_REFUSE(attribute);
  if (const CUptiResult error = check_attribute(attribute, size, value)) return error;
  size_t given = 0;
  memcpy(&given, value, attribute_size(attribute));
  settings.attributes[attribute] = given;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  MAY_REFUSE(kind);
  if (!is_external_kind(kind)) return CUPTI_ERROR_INVALID_PARAMETER;
  external_ids(kind).push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t* last) {
  MAY_REFUSE(kind);
  if (!is_external_kind(kind)) return CUPTI_ERROR_INVALID_PARAMETER;
  auto& ids = external_ids(kind);
  if (ids.empty()) return CUPTI_ERROR_QUEUE_EMPTY;
  if (last) *last = ids.back();
  ids.pop_back();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  MAY_REFUSE(type);
  if (type >= CUPTI_ACTIVITY_THREAD_ID_TYPE_SIZE) return CUPTI_ERROR_NOT_SUPPORTED;
  settings.thread_id_type = type;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
  MAY_REFUSE();
  if (!type) return CUPTI_ERROR_INVALID_PARAMETER;
  *type = settings.thread_id_type;
  return CUPTI_SUCCESS;
}

// Buffers that were not flushed first never come back.
CUptiResult cuptiFinalize() {
  MAY_REFUSE();
  count(Count::finalizes);
  for (int kind = 1; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++) switch_kind(CUpti_ActivityKind(kind), false);
  abandon_buffers();
  set_client_clock(nullptr);
  settings.event_device_timestamps = false;
  settings.thread_id_type = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  subscriber = nullptr;
  return CUPTI_SUCCESS;
}
}
