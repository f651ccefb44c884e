// Turns what the machine does into CUPTI's activity records.
#pragma once

#include "../machine/machine.h"
#include "client_clock.h"

namespace stand_in {

struct GraphNode {
  uint32_t graph = 0, index = 0;
};

struct Placement {
  const Stream& stream;
  uint64_t start, end;
  GraphNode node;
};

struct Sync {
  CUpti_ActivitySynchronizationType type;
  const Context& context;
  const Stream* stream;
  const Event* event;
};

void report_kernel(const Kernel& kernel, const Placement& placement);
void report_copy(const Copy& copy, const Allocation& from, const Allocation& to, const Placement& placement);
void report_memset(const Memset& fill, const Placement& placement);
void report_sync(const Sync& sync, uint64_t began, cudaError_t result);
void report_event(const Event& event, const Stream& stream);
void report_context(const Context& context);

// Also spends that time, whether or not anyone is listening.
void report_overhead(CUpti_ActivityOverheadKind kind, uint64_t duration);
CUpti_ActivityOverhead3 overhead_from_now(CUpti_ActivityOverheadKind kind);

// 0 for a kind that is never written.
size_t record_size(const void* record);

// Gives the work that was over by `time` its stamps, and the rest zeros.
void stamp_device_records(uint8_t* bytes, size_t used, uint64_t time);

}  // namespace stand_in
