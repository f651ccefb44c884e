// The device's runtime, for ctypes, and the plug-in that hands its activity to the real Kineto.
#include <kineto/libkineto.h>
#include <kineto/output_base.h>

#include "device.h"

namespace sim {
namespace {

using libkineto::ActivityType;
using Types = std::set<ActivityType>;

class Session : public libkineto::IActivityProfilerSession {
 public:
  explicit Session(Types types) : types_(std::move(types)) {}

  void start() override { set_tracing(true); }
  void stop() override {
    set_tracing(false);
    stopped_ = now();
  }
  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(buffer_); }

  void processTrace(libkineto::ActivityLogger& logger) override {
    std::lock_guard lock(mutex);
    for (const Activity& activity : std::exchange(activities, {})) {
      // Like CUPTI, it gives only what was asked for and has finished.
      if (types_.count(type_of(activity.type)) && activity.end <= stopped_) convert(activity).log(logger);
    }
  }

 private:
  static void set_tracing(bool on) {
    std::lock_guard lock(mutex);
    tracing = on;
  }

  bool as_cuda() const { return types_.count(ActivityType::CUDA_RUNTIME); }

  ActivityType type_of(Type type) const {
    switch (type) {
      case Type::kRuntime: return as_cuda() ? ActivityType::CUDA_RUNTIME : ActivityType::PRIVATEUSE1_RUNTIME;
      case Type::kDriver: return as_cuda() ? ActivityType::CUDA_DRIVER : ActivityType::PRIVATEUSE1_DRIVER;
      case Type::kKernel: return ActivityType::CONCURRENT_KERNEL;
      case Type::kCopy: return ActivityType::GPU_MEMCPY;
      case Type::kMemset: return ActivityType::GPU_MEMSET;
      default: return ActivityType::CUDA_SYNC;
    }
  }

  libkineto::GenericTraceActivity& convert(const Activity& activity) {
    const bool on_host = activity.type == Type::kRuntime || activity.type == Type::kDriver;
    const char* prefix = !on_host ? "" : !as_cuda() ? "sim" : activity.type == Type::kDriver ? "cu" : "cuda";
    buffer_->emplace_activity(buffer_->span, type_of(activity.type), prefix + activity.name);
    auto& converted = *buffer_->activities.back();
    converted.startTime = activity.start;
    converted.endTime = activity.end;
    converted.id = activity.correlation;
    converted.device = on_host ? getpid() : 0;
    converted.resource = converted.threadId = activity.lane;
    converted.addMetadata("correlation", activity.correlation);
    if (!on_host) converted.addMetadata("device", 0);
    if (activity.type == Type::kSync) converted.addMetadataQuoted("cuda_sync_kind", activity.name);
    for (const auto& [key, value] : activity.arguments) converted.addMetadata(key, value);
    return converted;
  }

  Types types_;
  int64_t stopped_ = 0;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ = std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const Types& availableActivities() const override { return types_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(const Types& types,
                                                                 const libkineto::Config&) override {
    return types.count(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>(types) : nullptr;
  }
  std::unique_ptr<libkineto::IActivityProfilerSession> configure(int64_t, int64_t, const Types& types,
                                                                 const libkineto::Config& config) override {
    return configure(types, config);
  }

 private:
  std::string name_ = "sim";
  Types types_{ActivityType::CONCURRENT_KERNEL};
};

void wait_for_event(Call& call, const char* kind, int32_t stream, int32_t id) {
  call.report_sync(kind, {{"stream", stream},
                          {"wait_on_stream", events[id].stream},
                          {"wait_on_cuda_event_record_corr_id", events[id].recorded_by},
                          {"wait_on_cuda_event_id", id}});
}

}  // namespace

extern "C" {

void sim_register_plug_in(int32_t sees_ops) {
  kineto_sees_ops = sees_ops;
  libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
}

int32_t sim_exchange_stream(int32_t stream) { return std::exchange(current_stream, stream); }

void sim_launch(const char* name, int32_t microseconds, int32_t through_driver) {
  Call("LaunchKernel", through_driver ? Type::kDriver : Type::kRuntime).enqueue(Type::kKernel, name, microseconds * 1000L);
}

void sim_launch_graph(const char* name, int32_t microseconds, int32_t nodes) {
  Call call("GraphLaunch");
  for (int32_t node = 0; node < nodes; ++node) call.enqueue(Type::kKernel, name, microseconds * 1000L);
}

void sim_synchronize_stream(int32_t stream) { synchronize_stream(stream); }

void sim_synchronize() {
  Call call("DeviceSynchronize");
  std::lock_guard lock(mutex);
  int64_t last = 0;
  for (const auto& [stream, until] : busy_until) last = std::max(last, until);
  call.block_until(last);
  call.report_sync("Context Sync", {{"stream", -1}});
}

void sim_record_event(int32_t id) {
  Call call("EventRecord");
  std::lock_guard lock(mutex);
  events[id] = {current_stream, call.correlation, busy_until[current_stream]};
}

void sim_synchronize_event(int32_t id) {
  Call call("EventSynchronize");
  std::lock_guard lock(mutex);
  call.block_until(events[id].done);
  wait_for_event(call, "Event Sync", -1, id);
}

int32_t sim_query_event(int32_t id) {
  Call call("EventQuery");
  std::lock_guard lock(mutex);
  wait_for_event(call, "Event Sync", -1, id);
  return now() >= events[id].done;
}

void sim_stream_wait_event(int32_t stream, int32_t id) {
  Call call("StreamWaitEvent");
  std::lock_guard lock(mutex);
  busy_until[stream] = std::max(busy_until[stream], events[id].done);
  wait_for_event(call, "Stream Wait Event", stream, id);
}

}  // extern "C"
}  // namespace sim
