// libcudart: allocations, copies and memsets. A copy's direction is found from its addresses.
#include "runtime.h"

using namespace stand_in;

extern "C" {

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return RUNTIME_CALL(cudaMalloc_v3020, *memory = allocate(bytes, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE));
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return RUNTIME_CALL(cudaHostAlloc_v3020, *memory = allocate(bytes, CUPTI_ACTIVITY_MEMORY_KIND_PINNED));
}

cudaError_t cudaFree(void* memory) { return RUNTIME_CALL(cudaFree_v3020, release(memory)); }

cudaError_t cudaFreeHost(void* memory) { return RUNTIME_CALL(cudaFreeHost_v3020, release(memory)); }

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
  return RUNTIME_CALL(cudaHostRegister_v4000, pin(memory, bytes));
}

cudaError_t cudaHostUnregister(void* memory) { return RUNTIME_CALL(cudaHostUnregister_v4000, unpin(memory)); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return RUNTIME_CALL(cudaMemGetInfo_v3020, {
    *total = current_context().hardware.memory_bytes;
    *free = *total - current_context().load.memory_bytes;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return RUNTIME_CALL(cudaPointerGetAttributes_v4000, {
    start_driver();
    const Allocation allocation = allocation_of(address);
    const bool on_device = allocation.kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    *attributes = {};
    attributes->type = on_device            ? cudaMemoryTypeDevice
                       : allocation.context ? cudaMemoryTypeHost
                                            : cudaMemoryTypeUnregistered;
    attributes->device = allocation.context ? allocation.context->device : cudaInvalidDeviceId;
    attributes->devicePointer = allocation.context ? const_cast<void*>(address) : nullptr;
    attributes->hostPointer = on_device ? nullptr : const_cast<void*>(address);
  });
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind) {
  return RUNTIME_CALL(cudaMemcpy_v3020, {
    forbid_during_capture();
    submit(Copy{target, source, bytes, false}, stream_of(nullptr));
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return RUNTIME_CALL(cudaMemcpyAsync_v3020, submit(Copy{target, source, bytes, true}, stream_of(stream)));
}

cudaError_t cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t bytes,
                                cudaStream_t stream) {
  return RUNTIME_CALL(cudaMemcpyPeerAsync_v4000,
                      submit(Copy{target, source, bytes, true}, stream_of(stream)));
}

cudaError_t cudaMemset(void* target, int value, size_t bytes) {
  return RUNTIME_CALL(cudaMemset_v3020, submit(Memset{target, value, bytes}, stream_of(nullptr)));
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return RUNTIME_CALL(cudaMemsetAsync_v3020, submit(Memset{target, value, bytes}, stream_of(stream)));
}
}
