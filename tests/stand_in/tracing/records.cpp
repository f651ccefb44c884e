#include "records.h"

#include "../machine/truth.h"
#include "buffers.h"
#include "calls.h"
#include "settings.h"

namespace stand_in {
namespace {

bool garbles(const char* what) {
  static const auto* garbled = new std::string(text_knob("STAND_IN_GARBLE"));
  return *garbled == what;
}

bool drops_this_one() {
  static const uint64_t every = number_knob("STAND_IN_DROP_EVERY", 0);
  static std::atomic<uint64_t> seen;
  return every && ++seen % every == 0;
}

// Until its buffer is handed back, the record holds the device's own times.
template <class Record>
void append_device_record(Record& record, const Placement& placement) {
  if (drops_this_one()) return count_dropped_record();
  const auto& [stream, start, end, node] = placement;
  record.start = start;
  record.end = end;
  record.deviceId = stream.context->device;
  record.contextId = stream.context->id;
  record.streamId = stream.id;
  record.correlationId = current_correlation();
  record.graphId = node.graph;
  record.graphNodeId = uint64_t(node.graph) << 32 | node.index;
  append_record(&record, end);
}

template <class Record>
Record copy_record(CUpti_ActivityKind kind, CUpti_ActivityMemcpyKind direction, const Copy& copy,
                   const Allocation& from, const Allocation& to) {
  Record record{};
  record.kind = kind;
  record.copyKind = direction;
  record.srcKind = from.kind;
  record.dstKind = to.kind;
  record.flags = copy.asynchronous ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : CUPTI_ACTIVITY_FLAG_NONE;
  record.bytes = copy.bytes;
  return record;
}

CUpti_ActivityMemcpyKind direction_of(const Allocation& from, const Allocation& to) {
  const bool to_device = to.kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  if (from.kind != CUPTI_ACTIVITY_MEMORY_KIND_DEVICE) {
    return to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD : CUPTI_ACTIVITY_MEMCPY_KIND_HTOH;
  }
  if (!to_device) return CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  return from.context == to.context ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
}

template <class Record>
Record& stamp(uint8_t* bytes, const Interpolation& to_client, uint64_t time) {
  Record& record = *reinterpret_cast<Record*>(bytes);
  if (record.end > time) {
    record.start = record.end = CUPTI_TIMESTAMP_UNKNOWN;
    count(Count::unfinished_records);
  } else {
    record.start = to_client(record.start);
    record.end = std::max<uint64_t>(to_client(record.end), record.start + 1);
  }
  return record;
}

// As if the fields had moved, and others were read in their place.
void garble(CUpti_ActivityKernel10& kernel) {
  if (garbles("correlation")) kernel.correlationId ^= 0x40000000;
  if (garbles("times")) {
    kernel.start = uint64_t(kernel.contextId) << 32 | kernel.deviceId;
    kernel.end = uint64_t(kernel.gridX) << 32 | kernel.streamId;
  }
}

}  // namespace

void report_kernel(const Kernel& kernel, const Placement& placement) {
  static std::atomic<int64_t> last_grid_id;
  const auto kind = settings.kinds[CUPTI_ACTIVITY_KIND_KERNEL] ? CUPTI_ACTIVITY_KIND_KERNEL
                                                               : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  if (!settings.kinds[kind]) return;
  CUpti_ActivityKernel10 record{};
  record.kind = kind;
  record.name = kernel.function->name;
  record.registersPerThread = 32;
  record.gridId = ++last_grid_id;
  record.gridX = kernel.grid.x;
  record.gridY = kernel.grid.y;
  record.gridZ = kernel.grid.z;
  record.blockX = kernel.block.x;
  record.blockY = kernel.block.y;
  record.blockZ = kernel.block.z;
  record.dynamicSharedMemory = kernel.shared_bytes;
  append_device_record(record, placement);
}

void report_copy(const Copy& copy, const Allocation& from, const Allocation& to, const Placement& placement) {
  const auto direction = direction_of(from, to);
  const bool copies_wanted = settings.kinds[CUPTI_ACTIVITY_KIND_MEMCPY];
  if (direction != CUPTI_ACTIVITY_MEMCPY_KIND_PTOP) {
    if (!copies_wanted) return;
    auto record = copy_record<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY, direction, copy, from, to);
    record.copyCount = 1;
    return append_device_record(record, placement);
  }
  // Kineto reads MEMCPY2 records without ever enabling that kind.
  if (!copies_wanted && !settings.kinds[CUPTI_ACTIVITY_KIND_MEMCPY2]) return;
  auto record =
      copy_record<CUpti_ActivityMemcpyPtoP4>(CUPTI_ACTIVITY_KIND_MEMCPY2, direction, copy, from, to);
  record.srcDeviceId = from.context->device;
  record.srcContextId = from.context->id;
  record.dstDeviceId = to.context->device;
  record.dstContextId = to.context->id;
  append_device_record(record, placement);
}

void report_memset(const Memset& fill, const Placement& placement) {
  if (!settings.kinds[CUPTI_ACTIVITY_KIND_MEMSET]) return;
  CUpti_ActivityMemset4 record{};
  record.kind = CUPTI_ACTIVITY_KIND_MEMSET;
  record.value = fill.value;
  record.bytes = fill.bytes;
  record.flags = CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC;
  record.memoryKind = allocation_of(fill.target).kind;
  append_device_record(record, placement);
}

void report_sync(const Sync& sync, uint64_t began, cudaError_t result) {
  if (!settings.kinds[CUPTI_ACTIVITY_KIND_SYNCHRONIZATION] || (result && !settings.all_sync_records)) return;
  CUpti_ActivitySynchronization2 record{};
  record.kind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION;
  record.type = sync.type;
  record.start = began;
  record.end = client_now();
  record.correlationId = current_correlation();
  record.contextId = sync.context.id;
  record.streamId = sync.stream ? sync.stream->id : CUPTI_SYNCHRONIZATION_INVALID_VALUE;
  record.cudaEventId = sync.event ? sync.event->id : CUPTI_SYNCHRONIZATION_INVALID_VALUE;
  record.cudaEventSyncId = sync.event ? sync.event->sync_id : CUPTI_SYNCHRONIZATION_INVALID_VALUE;
  record.returnValue = result;
  append_record(&record);
}

void report_event(const Event& event, const Stream& stream) {
  if (!settings.kinds[CUPTI_ACTIVITY_KIND_CUDA_EVENT]) return;
  CUpti_ActivityCudaEvent2 record{};
  record.kind = CUPTI_ACTIVITY_KIND_CUDA_EVENT;
  record.correlationId = current_correlation();
  record.contextId = stream.context->id;
  record.streamId = stream.id;
  record.eventId = event.id;
  record.deviceId = stream.context->device;
  record.cudaEventSyncId = event.sync_id;
  if (settings.event_device_timestamps) {
    record.deviceTimestamp = event.reached_at;
    count(Count::timestamped_events);
  }
  append_record(&record, record.deviceTimestamp);
}

void report_context(const Context& context) {
  if (!settings.kinds[CUPTI_ACTIVITY_KIND_CONTEXT]) return;
  CUpti_ActivityContext3 record{};
  record.kind = CUPTI_ACTIVITY_KIND_CONTEXT;
  record.contextId = context.id;
  record.deviceId = context.device;
  record.computeApiKind = CUPTI_ACTIVITY_COMPUTE_API_CUDA;
  record.nullStreamId = context.default_stream.id;
  append_record(&record);
}

void report_overhead(CUpti_ActivityOverheadKind kind, uint64_t duration) {
  auto record = overhead_from_now(kind);
  wait_until(now() + duration);
  record.end = client_now();
  if (settings.kinds[CUPTI_ACTIVITY_KIND_OVERHEAD]) append_record(&record);
}

CUpti_ActivityOverhead3 overhead_from_now(CUpti_ActivityOverheadKind kind) {
  CUpti_ActivityOverhead3 record{};
  record.kind = CUPTI_ACTIVITY_KIND_OVERHEAD;
  record.overheadKind = kind;
  record.objectKind = CUPTI_ACTIVITY_OBJECT_THREAD;
  record.objectId.pt = {uint32_t(getpid()), reported_thread_id()};
  record.start = client_now();
  record.correlationId = current_correlation();
  return record;
}

size_t record_size(const void* record) {
  switch (static_cast<const CUpti_Activity*>(record)->kind) {
    case CUPTI_ACTIVITY_KIND_KERNEL:
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel10);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy6);
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return sizeof(CUpti_ActivityMemcpyPtoP4);
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER: return sizeof(CUpti_ActivityAPI);
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: return sizeof(CUpti_ActivitySynchronization2);
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT: return sizeof(CUpti_ActivityCudaEvent2);
    case CUPTI_ACTIVITY_KIND_CONTEXT: return sizeof(CUpti_ActivityContext3);
    case CUPTI_ACTIVITY_KIND_OVERHEAD: return sizeof(CUpti_ActivityOverhead3);
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION: return sizeof(CUpti_ActivityExternalCorrelation);
    default: return 0;
  }
}

void stamp_device_records(uint8_t* bytes, size_t used, uint64_t time) {
  const Interpolation to_client;
  for (uint8_t* record = bytes; record < bytes + used; record += record_size(record)) {
    switch (reinterpret_cast<CUpti_Activity*>(record)->kind) {
      case CUPTI_ACTIVITY_KIND_KERNEL:
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        garble(stamp<CUpti_ActivityKernel10>(record, to_client, time));
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY: stamp<CUpti_ActivityMemcpy6>(record, to_client, time); break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2: stamp<CUpti_ActivityMemcpyPtoP4>(record, to_client, time); break;
      case CUPTI_ACTIVITY_KIND_MEMSET: stamp<CUpti_ActivityMemset4>(record, to_client, time); break;
      case CUPTI_ACTIVITY_KIND_CUDA_EVENT: {
        auto* event = reinterpret_cast<CUpti_ActivityCudaEvent2*>(record);
        const uint64_t reached_at = event->deviceTimestamp;
        event->deviceTimestamp =
            reached_at && reached_at <= time ? to_client(reached_at) : CUPTI_TIMESTAMP_UNKNOWN;
        break;
      }
      default: break;
    }
  }
}

}  // namespace stand_in
