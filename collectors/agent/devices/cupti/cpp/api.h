// The functions of the CUPTI that torch is linked to. Each returns 0 for success.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "fields.h"

namespace pprof_run::cupti {

using RequestBuffer = void (*)(uint8_t** bytes, size_t* size, size_t* most_records);
using CompleteBuffer = void (*)(void* context, uint32_t stream, uint8_t* bytes, size_t size, size_t used);

constexpr uint32_t kForced = 1;  // a flush that also hands back unfinished work, with no times
constexpr int kNoMoreRecords = 12;  // a result
constexpr int kPerThreadBuffers = 9;  // an attribute

template <typename... Arguments>
struct Function {
  const char* name;
  int (*address)(Arguments...) = nullptr;

  // Older versions lack some.
  int operator()(Arguments... arguments) const { return address != nullptr ? address(arguments...) : -1; }
};

class Api {
 public:
  Function<uint32_t*> version{"cuptiGetVersion"};
  Function<int, const char**> result_text{"cuptiGetResultString"};
  Function<int, uint32_t, const char**> callback_name{"cuptiGetCallbackName"};
  Function<RequestBuffer, CompleteBuffer> register_buffers{"cuptiActivityRegisterCallbacks"};
  Function<uint64_t (*)()> register_clock{"cuptiActivityRegisterTimestampCallback"};
  Function<int, size_t*, void*> set_attribute{"cuptiActivitySetAttribute"};
  Function<Activity> enable{"cuptiActivityEnable"}, disable{"cuptiActivityDisable"};
  Function<uint32_t, uint8_t> enable_runtime_call{"cuptiActivityEnableRuntimeApi"};
  Function<uint32_t, uint8_t> enable_driver_call{"cuptiActivityEnableDriverApi"};
  Function<uint8_t> enable_event_times{"cuptiActivityEnableCudaEventDeviceTimestamps"};
  Function<uint32_t> flush{"cuptiActivityFlushAll"};
  Function<uint8_t*, size_t, uint8_t**> next_record{"cuptiActivityGetNextRecord"};
  Function<void*, uint32_t, size_t*> dropped{"cuptiActivityGetNumDroppedRecords"};
  Function<> finalize{"cuptiFinalize"};
  Function<int*> harmless_call{"cudaDriverGetVersion"};

  explicit Api(void* torch_library) {
    [&](auto&... each) {
      ((each.address = reinterpret_cast<decltype(each.address)>(dlsym(torch_library, each.name))), ...);
    }(version, result_text, callback_name, register_buffers, register_clock, set_attribute, enable, disable,
      enable_runtime_call, enable_driver_call, enable_event_times, flush, next_record, dropped, finalize, harmless_call);
  }

  // What went wrong, or nothing.
  template <typename... Arguments, typename... Given>
  std::string refusal(const Function<Arguments...>& function, Given... arguments) const {
    const int result = function(arguments...);
    if (result == 0) return "";
    const char* text = "is missing";
    if (function.address == nullptr) return std::string(function.name) + " " + text;
    if (result_text(result, &text) != 0 || text == nullptr) text = "an unknown error";
    return std::string(function.name) + " gave " + text;
  }

  // Calls `take(record, its size)` for each. False if CUPTI stopped at one that is incomplete.
  template <typename Take>
  bool walk(uint8_t* bytes, size_t used, Take take) const {
    uint8_t* next = nullptr;
    int result = used != 0 ? next_record(bytes, used, &next) : kNoMoreRecords;
    while (result == 0) {
      const uint8_t* record = next;
      result = next_record(bytes, used, &next);
      take(record, static_cast<size_t>((result == 0 ? next : bytes + used) - record));
    }
    return result == kNoMoreRecords;
  }
};

// The names of one kind of call. Most calls only look something up, and cost less than their record.
class Calls {
 public:
  Calls(const Api& api, Activity kind) : switch_(kind == Activity::kRuntimeCall ? api.enable_runtime_call : api.enable_driver_call) {
    const int domain = kind == Activity::kRuntimeCall ? 2 : 1;
    for (uint32_t id = 1; id < kMostIds; ++id) {
      const char* name = nullptr;
      if (api.callback_name(domain, id, &name) != 0 || name == nullptr) continue;
      names_[id] = is_look_up(name) ? nullptr : name;
      if (names_[id] == nullptr) muted_.push_back(id);
    }
  }

  bool are_known() const { return !muted_.empty(); }

  // nullptr for a look-up.
  const char* name_of(uint32_t id) const { return id < kMostIds ? names_[id] : kUnknown; }

  void record_look_ups(bool wanted) const {
    for (const uint32_t id : muted_) switch_(id, wanted);
  }

 private:
  static constexpr uint32_t kMostIds = 2048;
  static constexpr const char* kUnknown = "unknown call";

  static bool is_look_up(std::string_view name) {
    constexpr std::string_view kStarts[] = {
        "GetDevice_", "SetDevice_", "GetLastError", "PeekAtLastError", "StreamIsCapturing", "StreamGetCaptureInfo",
        "StreamGetPriority", "StreamGetCtx", "ThreadExchangeStreamCaptureMode", "DeviceGet", "DevicePrimaryCtxGetState",
        "PointerGetAttribute", "KernelGet", "FuncGetAttribute", "Occupancy", "EventCreate", "EventDestroy", "CtxGet",
        "CtxSetCurrent", "CtxPushCurrent", "CtxPopCurrent", "GetProcAddress", "TensorMapEncode"};
    name.remove_prefix(name.starts_with("cuda") ? 4 : name.starts_with("cu") ? 2 : 0);
    // The runtime's loads the kernel, which takes time.
    return !name.starts_with("FuncGetAttributes") &&
           std::ranges::any_of(kStarts, [&](std::string_view start) { return name.starts_with(start); });
  }

  const Function<uint32_t, uint8_t> switch_;
  std::vector<const char*> names_ = std::vector<const char*>(kMostIds, kUnknown);
  std::vector<uint32_t> muted_;
};

}  // namespace pprof_run::cupti
