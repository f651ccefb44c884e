// The simulated machine, which the runtime, the driver, cuBLAS and NCCL all drive.
// No thread runs the work: each stream only knows when its last piece will end.
#pragma once

#include <cupti.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "board.h"
#include "clock.h"

namespace stand_in {

// Thrown by anything here. The API call that is under way returns the code.
struct Failure {
  cudaError_t code;
};

// Guards streams, events, captures and allocations. Never held while waiting, or while a CUPTI client runs.
inline std::mutex machine_lock;

struct Context;
struct Capture;

struct Stream {
  Context* context;
  uint32_t id;
  int priority = 0;
  uint64_t busy_until = 0;
  std::deque<uint64_t> queued_ends{};
  Capture* capture = nullptr;
};

struct Context {
  uint32_t id;
  int device;
  const Hardware& hardware;
  Load& load;
  Stream default_stream{};
  uint64_t busy_until = 0;
};

struct Event {
  Context* context;
  uint32_t id;
  uint64_t reached_at = 0;
  uint64_t sync_id = CUPTI_SYNCHRONIZATION_INVALID_VALUE;  // names its latest recording
  uint64_t capture_id = 0;
};

struct Function {
  const char* name;
  std::atomic<bool> loaded_on[kDeviceCount] = {};
};

struct Kernel {
  Function* function;
  dim3 grid, block;
  size_t shared_bytes;
  uint64_t duration;
};

struct Copy {
  void* target;
  const void* source;
  size_t bytes;
  bool asynchronous;
};

struct Memset {
  void* target;
  int value;
  size_t bytes;
};

using Work = std::variant<Kernel, Copy, Memset>;

struct Graph {
  uint32_t id;
  std::vector<Work> nodes{};
};

struct Allocation {
  CUpti_ActivityMemoryKind kind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  Context* context = nullptr;
  size_t bytes = 0;
};

// contexts.cpp
void start_driver();
bool driver_started();
int device_count();
const Hardware& hardware_of(int device);
int current_device();
Context* existing_context(int device);
Context& primary_context(int device);
Context* bound_context();
void bind_context(Context* context);
Context& current_context();
Stream* new_stream(int priority);
Stream& stream_of(cudaStream_t handle);

// memory.cpp
void* allocate(size_t bytes, CUpti_ActivityMemoryKind kind);
void release(void* memory);
void pin(void* memory, size_t bytes);
void unpin(void* memory);
Allocation allocation_of(const void* address);

// work.cpp
void launch(Function& function, dim3 grid, dim3 block, size_t shared_bytes, void** arguments, Stream& stream);
void submit(const Work& work, Stream& stream);
void launch_graph(const Graph& graph, Stream& stream);

// syncs.cpp
Event* new_event();
void record_event(Event& event, Stream& stream);
void make_stream_wait(Stream& stream, const Event& event);
void synchronize(Context& context);
void synchronize(Stream& stream);
void synchronize(const Event& event);
cudaError_t query(Stream& stream);
cudaError_t query(const Event& event);

// capture.cpp
struct Capture {
  uint64_t id;
  Graph* graph;
  cudaStreamCaptureMode mode;
  pid_t thread;
  std::vector<Stream*> streams;  // the first is where it began
  bool invalidated = false;
};

Graph* new_graph();
void begin_capture(Stream& stream, cudaStreamCaptureMode mode);
Graph* end_capture(Stream& stream);
cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode);
bool captured(const Work& work, Stream& stream);
bool captured_record(Event& event, Stream& stream);
bool captured_wait(Stream& stream, const Event& event);
void forbid_during_capture();
void forbid_during_capture(const Context& context);
void forbid_during_capture(const Stream& stream);
void forbid_during_capture(const Event& event);

}  // namespace stand_in
