// libcudart: streams and events.
#include "runtime.h"

using namespace stand_in;

namespace {

Event& event_of(cudaEvent_t handle) {
  start_driver();
  if (!handle) throw Failure{cudaErrorInvalidResourceHandle};
  return *reinterpret_cast<Event*>(handle);
}

cudaStream_t create_stream(int priority) { return reinterpret_cast<cudaStream_t>(new_stream(priority)); }

float milliseconds_between(const Event& first, const Event& second) {
  if (!first.reached_at || !second.reached_at) throw Failure{cudaErrorInvalidResourceHandle};
  if (std::max(first.reached_at, second.reached_at) > now()) throw Failure{cudaErrorNotReady};
  return double(int64_t(second.reached_at - first.reached_at)) / kMillisecond;
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return RUNTIME_CALL(cudaDeviceGetStreamPriorityRange_v5050, *least = 0, *greatest = -5);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return RUNTIME_CALL(cudaStreamCreate_v3020, *stream = create_stream(0));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return RUNTIME_CALL(cudaStreamCreateWithFlags_v5000, *stream = create_stream(0));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int priority) {
  return RUNTIME_CALL(cudaStreamCreateWithPriority_v5050, *stream = create_stream(priority));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return RUNTIME_CALL(cudaStreamDestroy_v5050, delete &stream_of(stream));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return RUNTIME_CALL(cudaStreamGetPriority_v5050, *priority = stream_of(stream).priority);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return RUNTIME_CALL(cudaStreamQuery_v3020, return query(stream_of(stream)));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return RUNTIME_CALL(cudaStreamSynchronize_v3020, synchronize(stream_of(stream)));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return RUNTIME_CALL(cudaStreamWaitEvent_v3020, make_stream_wait(stream_of(stream), event_of(event)));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return RUNTIME_CALL(cudaEventCreate_v3020, *event = reinterpret_cast<cudaEvent_t>(new_event()));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return RUNTIME_CALL(cudaEventCreateWithFlags_v3020, *event = reinterpret_cast<cudaEvent_t>(new_event()));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return RUNTIME_CALL(cudaEventDestroy_v3020, delete &event_of(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return RUNTIME_CALL(cudaEventRecord_v3020, record_event(event_of(event), stream_of(stream)));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return RUNTIME_CALL(cudaEventRecordWithFlags_v11010, record_event(event_of(event), stream_of(stream)));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return RUNTIME_CALL(cudaEventQuery_v3020, return query(event_of(event)));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return RUNTIME_CALL(cudaEventSynchronize_v3020, synchronize(event_of(event)));
}

cudaError_t cudaEventElapsedTime(float* elapsed, cudaEvent_t first, cudaEvent_t second) {
  return RUNTIME_CALL(cudaEventElapsedTime_v12080,
                      *elapsed = milliseconds_between(event_of(first), event_of(second)));
}
}
