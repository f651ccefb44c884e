// Takes over NCCL. Each collective launches one kernel and acts as if every rank held this rank's data.
// Ranks never wait for each other.
#include <cstring>
#include <map>

#include "driver.h"

using namespace stand_in;

namespace {

struct Communicator {
  int size, rank;
};

constexpr int kNcclSuccess = 0, kNcclCudaError = 1;

struct ElementType {
  const char* name;
  size_t bytes;
};

// By ncclDataType_t. NCCL sums signed integers with its unsigned kernels.
constexpr ElementType kElementTypes[] = {{"u8", 1},  {"u8", 1},   {"u32", 4},    {"u32", 4},
                                         {"u64", 8}, {"u64", 8},  {"f16", 2},    {"f32", 4},
                                         {"f64", 8}, {"bf16", 2}, {"f8e4m3", 1}, {"f8e5m2", 1}};

struct UniqueId {
  char bytes[128];
};

Function& collective_kernel(const std::string& variant) {
  static auto* kernels = new std::map<std::string, Function>;
  std::lock_guard lock(machine_lock);
  Function& function = (*kernels)[variant];
  if (!function.name) {
    const std::string name = "ncclDevKernel_" + variant;
    function.name =
        strdup(("_Z" + std::to_string(name.size()) + name + "24ncclDevKernelArgsStorageILm4096EE").c_str());
  }
  return function;
}

int launch_collective(const std::string& variant, cudaStream_t stream) {
  const CUresult result = DRIVER_CALL(
      cuLaunchKernelEx, launch(collective_kernel(variant), {16}, {544}, 0, nullptr, stream_of(stream)));
  return result == CUDA_SUCCESS ? kNcclSuccess : kNcclCudaError;
}

std::string summing(const char* collective, int type) {
  return std::string(collective) + "_Sum_" + kElementTypes[type].name + "_RING_LL";
}

void pass_on(const void* source, void* target, size_t count, int type) {
  if (source && target) memmove(target, source, count * kElementTypes[type].bytes);
}

int create(Communicator** communicator, int size, int rank) {
  *communicator = new Communicator{size, rank};
  return kNcclSuccess;
}

}  // namespace

extern "C" {

int ncclGetUniqueId(UniqueId* id) {
  *id = {};
  return kNcclSuccess;
}

int ncclCommInitRank(Communicator** made, int size, UniqueId, int rank) { return create(made, size, rank); }

int ncclCommInitRankConfig(Communicator** made, int size, UniqueId, int rank) {
  return create(made, size, rank);
}

int ncclCommInitRankScalable(Communicator** made, int size, int rank) { return create(made, size, rank); }

// The new group's size is not known without talking to the others, so it is taken to be the smallest
// possible.
int ncclCommSplit(Communicator*, int, int rank, Communicator** made) { return create(made, rank + 1, rank); }

int ncclCommCount(Communicator* communicator, int* size) {
  *size = communicator->size;
  return kNcclSuccess;
}

int ncclCommUserRank(Communicator* communicator, int* rank) {
  *rank = communicator->rank;
  return kNcclSuccess;
}

int ncclCommGetAsyncError(Communicator*, int* error) { return *error = kNcclSuccess; }

int ncclAllReduce(const void* source, void* target, size_t count, int type, int, Communicator*,
                  cudaStream_t stream) {
  pass_on(source, target, count, type);
  return launch_collective(summing("AllReduce", type), stream);
}

int ncclReduce(const void* source, void* target, size_t count, int type, int, int, Communicator*,
               cudaStream_t stream) {
  pass_on(source, target, count, type);
  return launch_collective(summing("Reduce", type), stream);
}

int ncclReduceScatter(const char* source, void* target, size_t count, int type, int,
                      Communicator* communicator, cudaStream_t stream) {
  pass_on(source + communicator->rank * count * kElementTypes[type].bytes, target, count, type);
  return launch_collective(summing("ReduceScatter", type), stream);
}

int ncclAllGather(const void* source, char* target, size_t count, int type, Communicator* communicator,
                  cudaStream_t stream) {
  for (int rank = 0; rank < communicator->size; rank++) {
    pass_on(source, target + rank * count * kElementTypes[type].bytes, count, type);
  }
  return launch_collective("AllGather_RING_LL", stream);
}

int ncclBroadcast(const void* source, void* target, size_t count, int type, int, Communicator*,
                  cudaStream_t stream) {
  pass_on(source, target, count, type);
  return launch_collective("Broadcast_RING_LL", stream);
}

int ncclBcast(void*, size_t, int, int, Communicator*, cudaStream_t stream) {
  return launch_collective("Broadcast_RING_LL", stream);
}

int ncclAlltoAll(const void* source, void* target, size_t count, int type, Communicator* communicator,
                 cudaStream_t stream) {
  pass_on(source, target, count * communicator->size, type);
  return launch_collective("SendRecv", stream);
}

int ncclSend(const void*, size_t, int, int, Communicator*, cudaStream_t stream) {
  return launch_collective("SendRecv", stream);
}

int ncclRecv(void*, size_t, int, int, Communicator*, cudaStream_t stream) {
  return launch_collective("SendRecv", stream);
}
}
