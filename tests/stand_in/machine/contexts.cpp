// Which devices are visible, their primary contexts and their streams.
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>

#include "../tracing/records.h"
#include "../tracing/subscriber.h"
#include "machine.h"
#include "truth.h"

namespace stand_in {
namespace {

std::atomic<bool> started, forked_after_start;
std::atomic<Context*> contexts[kDeviceCount];
std::atomic<uint32_t> next_stream_id{7};
thread_local Context* thread_context;

int hardware_index(const std::string& name) {
  for (int index = 0; index < kDeviceCount; index++) {
    const bool starts_uuid = name.size() > 4 && kHardware[index].uuid_text().starts_with(name);
    if (starts_uuid || name == std::to_string(index)) return index;
  }
  return -1;
}

std::vector<int> read_visible_devices() {
  if (!getenv("CUDA_VISIBLE_DEVICES")) return {0, 1};
  std::vector<int> visible;
  for (const std::string& name : list_knob("CUDA_VISIBLE_DEVICES")) {
    const int index = hardware_index(name);
    if (index < 0) break;  // CUDA keeps those before the first bad entry
    if (std::ranges::count(visible, index)) return {};
    visible.push_back(index);
  }
  return visible;
}

const std::vector<int>& visible_devices() {
  static const auto* visible = [] {
    pthread_atfork(nullptr, nullptr, [] { forked_after_start = true; });
    // The real runtime loads the driver only now.
    dlopen("libcuda.so.1", RTLD_NOW);
    started = true;
    return new std::vector<int>(read_visible_devices());
  }();
  return *visible;
}

Context* create_context(int device) {
  static Board::Seat& seat = Board::shared().take_seat();
  static uint32_t last_id;
  const int index = visible_devices()[device];
  auto* context = new Context{++last_id, device, kHardware[index], seat.loads[index]};
  context->default_stream = {context, next_stream_id.fetch_add(6)};  // the driver takes some ids for itself
  context->load.memory_bytes += kContextBytes;
  count(Count::contexts);
  return context;
}

}  // namespace

void start_driver() {
  if (forked_after_start) throw Failure{cudaErrorInitializationError};
  if (visible_devices().empty()) throw Failure{cudaErrorNoDevice};
}

bool driver_started() { return started && !forked_after_start; }

int device_count() {
  start_driver();
  return visible_devices().size();
}

const Hardware& hardware_of(int device) {
  if (device < 0 || device >= device_count()) throw Failure{cudaErrorInvalidDevice};
  return kHardware[visible_devices()[device]];
}

int current_device() {
  start_driver();
  return thread_context ? thread_context->device : 0;
}

Context* existing_context(int device) { return contexts[device]; }

Context& primary_context(int device) {
  hardware_of(device);
  std::unique_lock lock(machine_lock);
  if (contexts[device]) return *contexts[device];
  Context& context = *(contexts[device] = create_context(device));
  lock.unlock();
  announce_context(context);
  report_context(context);
  report_overhead(CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER, 100 * kMicrosecond);
  return context;
}

Context* bound_context() { return thread_context; }

void bind_context(Context* context) { thread_context = context; }

Context& current_context() {
  start_driver();
  if (!thread_context) thread_context = &primary_context(0);
  return *thread_context;
}

Stream* new_stream(int priority) { return new Stream{&current_context(), next_stream_id++, priority}; }

Stream& stream_of(cudaStream_t handle) {
  Context& context = current_context();
  const bool is_default = !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  return is_default ? context.default_stream : *reinterpret_cast<Stream*>(handle);
}

}  // namespace stand_in
