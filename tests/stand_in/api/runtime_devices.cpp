// libcudart: devices, versions and errors.
#include <dlfcn.h>

#include <utility>

#include "properties.h"
#include "runtime.h"

using namespace stand_in;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return RUNTIME_CALL(cudaGetDeviceCount_v3020, *count = device_count());
}

cudaError_t cudaGetDevice(int* device) {
  return RUNTIME_CALL(cudaGetDevice_v3020, *device = current_device());
}

// Since CUDA 12, this makes the context.
cudaError_t cudaSetDevice(int device) {
  return RUNTIME_CALL(cudaSetDevice_v3020, bind_context(&primary_context(device)));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return RUNTIME_CALL(cudaGetDeviceProperties_v12000, *properties = properties_of(device));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return RUNTIME_CALL(cudaDeviceGetAttribute_v5000, *value = attribute_of(device, attribute));
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return RUNTIME_CALL(cudaDeviceGetPCIBusId_v4010,
                      snprintf(text, size, "0000:%02X:00.0", hardware_of(device).pci_bus));
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return RUNTIME_CALL(cudaDeviceCanAccessPeer_v4000, *can = device != peer);
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return RUNTIME_CALL(cudaDeviceEnablePeerAccess_v4000, primary_context(peer));
}

cudaError_t cudaDeviceSynchronize() {
  return RUNTIME_CALL(cudaDeviceSynchronize_v3020, synchronize(current_context()));
}

cudaError_t cudaDriverGetVersion(int* version) {
  return RUNTIME_CALL(cudaDriverGetVersion_v3020, *version = CUDA_VERSION);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return RUNTIME_CALL(cudaRuntimeGetVersion_v3020, *version = CUDART_VERSION);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  return RUNTIME_CALL(cudaGetDriverEntryPointByVersion_v12050, {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  });
}

cudaError_t cudaGetLastError() {
  return traced(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020,
                [] { return std::exchange(last_error, cudaSuccess); });
}

cudaError_t cudaPeekAtLastError() { return RUNTIME_CALL(cudaPeekAtLastError_v3020, return last_error); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInitializationError: return "initialization error";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorIllegalState: return "the operation cannot be performed in the present state";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    case cudaErrorStreamCaptureUnmatched: return "the capture was not initiated in this stream";
    case cudaErrorCapturedEvent:
      return "operation not permitted on an event last recorded in a capturing stream";
    default: return "unknown error";
  }
}

const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
}
