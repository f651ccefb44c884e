// Device memory and pinned memory, both of which are plain host memory.
#include <map>

#include "machine.h"

namespace stand_in {
namespace {

std::map<const char*, Allocation>& allocations() {
  static auto* by_address = new std::map<const char*, Allocation>;
  return *by_address;
}

void remember(void* memory, const Allocation& allocation) {
  std::lock_guard lock(machine_lock);
  allocations()[static_cast<char*>(memory)] = allocation;
}

Allocation forget(void* memory) {
  std::lock_guard lock(machine_lock);
  const auto entry = allocations().extract(static_cast<char*>(memory));
  if (!entry) throw Failure{cudaErrorInvalidValue};
  return entry.mapped();
}

}  // namespace

void* allocate(size_t bytes, CUpti_ActivityMemoryKind kind) {
  Context& context = current_context();
  forbid_during_capture();
  if (!bytes) return nullptr;
  const bool on_device = kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  if (on_device && bytes > context.hardware.memory_bytes - context.load.memory_bytes) {
    throw Failure{cudaErrorMemoryAllocation};
  }
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw Failure{cudaErrorMemoryAllocation};
  if (on_device) context.load.memory_bytes += bytes;
  remember(memory, {kind, &context, bytes});
  return memory;
}

void release(void* memory) {
  current_context();
  forbid_during_capture();
  if (!memory) return;
  const Allocation allocation = forget(memory);
  wait_until(allocation.context->busy_until);  // as in CUDA, with no sync record to show for it
  if (allocation.kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE)
    allocation.context->load.memory_bytes -= allocation.bytes;
  munmap(memory, allocation.bytes);
}

void pin(void* memory, size_t bytes) {
  remember(memory, {CUPTI_ACTIVITY_MEMORY_KIND_PINNED, &current_context(), bytes});
}

void unpin(void* memory) {
  start_driver();
  forget(memory);
}

Allocation allocation_of(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  std::lock_guard lock(machine_lock);
  auto entry = allocations().upper_bound(byte);
  if (entry == allocations().begin()) return {};
  --entry;
  return byte < entry->first + entry->second.bytes ? entry->second : Allocation{};
}

}  // namespace stand_in
