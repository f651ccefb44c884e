// libcuda: contexts, and the modules and launches of kernels that are compiled at run time.
#include "driver.h"

#include "../tracing/records.h"
#include "properties.h"

using namespace stand_in;

namespace {

void require_started_driver() {
  if (!driver_started()) throw Failure{cudaErrorInitializationError};
}

CUmodule compile_module() {
  report_overhead(CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER, 200 * kMicrosecond);
  return reinterpret_cast<CUmodule>(&current_context());
}

Function& function_of(CUfunction handle) { return *reinterpret_cast<Function*>(handle); }

}  // namespace

extern "C" {

CUresult cuInit(unsigned) { return DRIVER_CALL(cuInit, start_driver()); }

CUresult cuDriverGetVersion(int* version) { return DRIVER_CALL(cuDriverGetVersion, *version = CUDA_VERSION); }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_NOT_SUPPORTED ? "operation not supported" : "error in the stand-in's driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return DRIVER_CALL(cuDeviceGetCount, require_started_driver(), *count = device_count());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return DRIVER_CALL(cuDeviceGet, require_started_driver(), hardware_of(ordinal), *device = ordinal);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return DRIVER_CALL(cuDeviceGetName, require_started_driver(), snprintf(name, size, "%s", kDeviceName));
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return DRIVER_CALL(cuDeviceGetUuid_v2, require_started_driver(), *uuid = properties_of(device).uuid);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return DRIVER_CALL(cuDeviceGetAttribute, require_started_driver(),
                     *value = attribute_of(device, cudaDeviceAttr(attribute)));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return DRIVER_CALL(cuDevicePrimaryCtxGetState, {
    require_started_driver();
    hardware_of(device);
    *flags = 0;
    *active = existing_context(device) != nullptr;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return DRIVER_CALL(cuDevicePrimaryCtxRetain,
                     *context = reinterpret_cast<CUcontext>(&primary_context(device)));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return DRIVER_CALL(cuCtxGetCurrent, require_started_driver(),
                     *context = reinterpret_cast<CUcontext>(bound_context()));
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return DRIVER_CALL(cuCtxSetCurrent, bind_context(reinterpret_cast<Context*>(context)));
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return DRIVER_CALL(cuCtxGetDevice, {
    if (!bound_context()) throw Failure{cudaErrorDeviceUninitialized};
    *device = bound_context()->device;
  });
}

CUresult cuCtxSynchronize() { return DRIVER_CALL(cuCtxSynchronize, synchronize(current_context())); }

CUresult cuStreamSynchronize(CUstream stream) {
  return DRIVER_CALL(cuStreamSynchronize, synchronize(stream_of(stream)));
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return DRIVER_CALL(cuModuleLoadData, *module = compile_module());
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return DRIVER_CALL(cuModuleGetFunction,
                     *function = reinterpret_cast<CUfunction>(new Function{strdup(name)}));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void**) {
  const dim3 grid(grid_x, grid_y, grid_z), block(block_x, block_y, block_z);
  return DRIVER_CALL(cuLaunchKernel,
                     launch(function_of(function), grid, block, shared_bytes, arguments, stream_of(stream)));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  const dim3 grid(config->gridDimX, config->gridDimY, config->gridDimZ);
  const dim3 block(config->blockDimX, config->blockDimY, config->blockDimZ);
  return DRIVER_CALL(cuLaunchKernelEx, launch(function_of(function), grid, block, config->sharedMemBytes,
                                              arguments, stream_of(config->hStream)));
}
}
