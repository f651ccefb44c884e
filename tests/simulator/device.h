// A device with no hardware: streams whose work takes made-up time, and the calls of a CUDA-like runtime.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace sim {

enum class Type { kRuntime, kDriver, kKernel, kCopy, kMemset, kSync };
using Arguments = std::map<std::string, int64_t>;

struct Activity {
  Type type;
  std::string name;  // a call's lacks the runtime's prefix
  int64_t start, end;
  int32_t lane, correlation;
  Arguments arguments;
};

struct Event {
  int32_t stream = -1, recorded_by = -1;
  int64_t done = 0;
};

constexpr int32_t kDefaultStream = 7;
constexpr int64_t kCallNs = 4'000, kLaunchDelayNs = 6'000, kKernelNs = 10'000;

inline std::recursive_mutex mutex;
inline bool tracing = false, kineto_sees_ops = false;
inline std::vector<Activity> activities;
inline std::map<int32_t, int64_t> busy_until;
inline std::map<int32_t, Event> events;
inline int32_t correlations = 0;
inline thread_local int32_t current_stream = kDefaultStream;

inline int64_t now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

inline void wait_until(int64_t time) {
  if (time - now() > 300'000) std::this_thread::sleep_for(std::chrono::nanoseconds(time - now() - 200'000));
  while (now() < time) continue;
}

// One runtime call, from its construction to its destruction.
class Call {
 public:
  explicit Call(std::string name, Type type = Type::kRuntime) : name_(std::move(name)), type_(type) {
    std::lock_guard lock(mutex);
    correlation = ++correlations;
    start_ = now();
  }

  ~Call() {
    wait_until(std::max(start_ + kCallNs, blocked_until_));
    const int64_t end = now();
    // CUPTI gives the pthread id, which Kineto replaces only for threads whose ops it has seen.
    const int32_t tid = static_cast<int32_t>(syscall(SYS_gettid));
    report({type_, name_, start_, end, kineto_sees_ops ? tid : static_cast<int32_t>(pthread_self()), correlation, {}});
    if (!sync_kind_.empty()) {
      report({Type::kSync, sync_kind_, start_, end, static_cast<int32_t>(sync_arguments_["stream"]), correlation,
              sync_arguments_});
    }
  }

  // Returns when the work will be done.
  int64_t enqueue(Type type, const std::string& name, int64_t ns, Arguments arguments = {}) {
    std::lock_guard lock(mutex);
    const int64_t start = std::max(start_ + kLaunchDelayNs, busy_until[current_stream]);
    arguments["stream"] = current_stream;
    report({type, name, start, start + ns, current_stream, correlation, arguments});
    return busy_until[current_stream] = start + ns;
  }

  void block_until(int64_t time) { blocked_until_ = time; }

  void report_sync(const char* kind, Arguments arguments) {
    sync_kind_ = kind;
    sync_arguments_ = std::move(arguments);
  }

  int32_t correlation;

 private:
  static void report(Activity activity) {
    std::lock_guard lock(mutex);
    if (tracing) activities.push_back(std::move(activity));
  }

  std::string name_, sync_kind_;
  Type type_;
  int64_t start_, blocked_until_ = 0;
  Arguments sync_arguments_;
};

inline void launch(const std::string& name, int64_t ns = kKernelNs) {
  Call("LaunchKernel").enqueue(Type::kKernel, name, ns);
}

inline void synchronize_stream(int32_t stream) {
  Call call("StreamSynchronize");
  std::lock_guard lock(mutex);
  call.block_until(busy_until[stream]);
  call.report_sync("Stream Sync", {{"stream", stream}});
}

// As in torch: an asynchronous copy, then a stream sync unless the caller asked for none.
inline void copy(const std::string& route, int64_t bytes, bool blocking) {
  {
    Call call("MemcpyAsync");
    const int64_t done = call.enqueue(Type::kCopy, "Memcpy " + route, 2'000 + bytes / 10, {{"bytes", bytes}});
    if (route.find("Pageable") != std::string::npos) call.block_until(done);
  }
  if (blocking) synchronize_stream(current_stream);
}

}  // namespace sim
