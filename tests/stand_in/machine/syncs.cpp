// Events, and every way of waiting for the device or asking after it.
#include <algorithm>

#include "../tracing/records.h"
#include "machine.h"
#include "truth.h"

namespace stand_in {
namespace {

// Keeps a wait's end after its work's end, whatever the error in turning one clock into another.
constexpr uint64_t kWakeLatency = 2 * kMicrosecond;

uint64_t locked_read(const uint64_t& time) {
  std::lock_guard lock(machine_lock);
  return time;
}

void wait_and_report(Count what, const Sync& sync, const uint64_t& until) {
  count(what);
  const uint64_t began = client_now();
  wait_until(locked_read(until) + kWakeLatency);
  report_sync(sync, began, cudaSuccess);
}

cudaError_t query_and_report(Count what, const Sync& sync, const uint64_t& until) {
  count(what);
  const uint64_t began = client_now();
  const cudaError_t result = locked_read(until) + kWakeLatency <= now() ? cudaSuccess : cudaErrorNotReady;
  report_sync(sync, began, result);
  return result;
}

Sync sync_on(const Stream& stream) {
  forbid_during_capture(stream);
  forbid_during_capture();
  return {CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, *stream.context, &stream, nullptr};
}

Sync sync_on(const Event& event) {
  start_driver();
  forbid_during_capture(event);
  forbid_during_capture();
  return {CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, *event.context, nullptr, &event};
}

}  // namespace

Event* new_event() {
  static std::atomic<uint32_t> last_id;
  return new Event{&current_context(), ++last_id};
}

void record_event(Event& event, Stream& stream) {
  static uint64_t last_sync_id;
  if (event.context != stream.context) throw Failure{cudaErrorInvalidResourceHandle};
  if (captured_record(event, stream)) return;
  {
    std::lock_guard lock(machine_lock);
    event.reached_at = std::max(stream.busy_until, now());
    event.sync_id = ++last_sync_id;
  }
  count(Count::event_records);
  report_event(event, stream);
}

void make_stream_wait(Stream& stream, const Event& event) {
  if (captured_wait(stream, event)) return;
  const uint64_t began = client_now();
  {
    std::lock_guard lock(machine_lock);
    stream.busy_until = std::max(stream.busy_until, event.reached_at);
    stream.context->busy_until = std::max(stream.context->busy_until, stream.busy_until);
  }
  count(Count::stream_waits);
  report_sync({CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT, *stream.context, &stream, &event},
              began, cudaSuccess);
}

void synchronize(Context& context) {
  forbid_during_capture(context);
  wait_and_report(Count::device_syncs,
                  {CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE, context, nullptr, nullptr},
                  context.busy_until);
}

void synchronize(Stream& stream) { wait_and_report(Count::stream_syncs, sync_on(stream), stream.busy_until); }

void synchronize(const Event& event) {
  wait_and_report(Count::event_syncs, sync_on(event), event.reached_at);
}

cudaError_t query(Stream& stream) {
  return query_and_report(Count::stream_queries, sync_on(stream), stream.busy_until);
}

cudaError_t query(const Event& event) {
  return query_and_report(Count::event_queries, sync_on(event), event.reached_at);
}

}  // namespace stand_in
