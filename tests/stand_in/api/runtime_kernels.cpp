// libcudart: the kernels that nvcc's code registers as a library loads, and their launches.
#include <unordered_map>

#include "runtime.h"

using namespace stand_in;

namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};

// A stack, as the arguments of one <<<...>>> may launch another.
constexpr int kMostNestedLaunches = 8;
thread_local Configuration configurations[kMostNestedLaunches];
thread_local int configuration_count;

std::unordered_map<const void*, Function>& functions() {
  static auto* by_host_stub = new std::unordered_map<const void*, Function>;
  return *by_host_stub;
}

Function& function_of(const void* host_stub) {
  std::lock_guard lock(machine_lock);
  return functions().try_emplace(host_stub, "unregistered_kernel").first->second;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

void __cudaRegisterFunction(void**, const char* host_stub, char*, const char* mangled_name) {
  function_of(host_stub).name = mangled_name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  configurations[configuration_count++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  const Configuration& top = configurations[--configuration_count];
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *stream = top.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* host_stub) {
  *kernel = reinterpret_cast<cudaKernel_t>(&function_of(host_stub));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  Function& function = *reinterpret_cast<Function*>(kernel);
  return RUNTIME_CALL(cudaLaunchKernel_v7000,
                      launch(function, grid, block, shared_bytes, arguments, stream_of(stream)));
}

cudaError_t cudaLaunchKernel(const void* host_stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return RUNTIME_CALL(cudaLaunchKernel_v7000, launch(function_of(host_stub), grid, block, shared_bytes,
                                                     arguments, stream_of(stream)));
}

cudaError_t cudaLaunchCooperativeKernel(const void* host_stub, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return RUNTIME_CALL(cudaLaunchCooperativeKernel_v9000, launch(function_of(host_stub), grid, block,
                                                                shared_bytes, arguments, stream_of(stream)));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* host_stub, void** arguments) {
  return RUNTIME_CALL(cudaLaunchKernelExC_v11060,
                      launch(function_of(host_stub), config->gridDim, config->blockDim,
                             config->dynamicSmemBytes, arguments, stream_of(config->stream)));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return RUNTIME_CALL(cudaFuncGetAttributes_v3020, {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 90;
  });
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) {
  return RUNTIME_CALL(cudaFuncSetAttribute_v9000, current_context());
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return RUNTIME_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor_v6050, *blocks = 2);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t,
                                                                   unsigned) {
  return RUNTIME_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags_v7000, *blocks = 2);
}
}
