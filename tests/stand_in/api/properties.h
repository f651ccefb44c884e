// An H100's limits, for both the runtime and the driver.
#pragma once

#include <cstring>

#include "../machine/machine.h"

namespace stand_in {

inline cudaDeviceProp properties_of(int device) {
  const Hardware& hardware = hardware_of(device);
  cudaDeviceProp properties{};
  strcpy(properties.name, kDeviceName);
  memcpy(&properties.uuid, hardware.uuid, sizeof hardware.uuid);
  properties.pciBusID = hardware.pci_bus;
  properties.totalGlobalMem = hardware.memory_bytes;
  properties.major = 9;
  properties.multiProcessorCount = 132;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = properties.maxThreadsDim[0] = properties.maxThreadsDim[1] = 1024;
  properties.maxThreadsDim[2] = 64;
  properties.maxGridSize[0] = INT32_MAX;
  properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerBlockOptin = 227 << 10;
  properties.sharedMemPerMultiprocessor = 228 << 10;
  properties.l2CacheSize = 50 << 20;
  properties.memoryBusWidth = 5120;
  properties.unifiedAddressing = properties.concurrentKernels = properties.cooperativeLaunch = 1;
  return properties;
}

// The driver numbers its attributes as the runtime does.
inline int attribute_of(int device, cudaDeviceAttr attribute) {
  const cudaDeviceProp properties = properties_of(device);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return properties.major;
    case cudaDevAttrMultiProcessorCount: return properties.multiProcessorCount;
    case cudaDevAttrWarpSize: return properties.warpSize;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimZ: return properties.maxThreadsDim[2];
    case cudaDevAttrMaxGridDimX: return properties.maxGridSize[0];
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return properties.maxGridSize[1];
    case cudaDevAttrMaxThreadsPerMultiProcessor: return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerBlock: return properties.regsPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlock: return properties.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return properties.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return properties.sharedMemPerMultiprocessor;
    case cudaDevAttrGlobalMemoryBusWidth: return properties.memoryBusWidth;
    case cudaDevAttrPciBusId: return properties.pciBusID;
    case cudaDevAttrClockRate: return hardware_of(device).sm_mhz * 1000;
    case cudaDevAttrMemoryClockRate: return hardware_of(device).memory_mhz * 1000;
    default: return 0;
  }
}

}  // namespace stand_in
