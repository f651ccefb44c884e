// libnvidia-ml, which reads the board. No wheel has nvml.h, so the structs follow nvidia-ml-py's.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "../machine/board.h"
#include "../machine/clock.h"

using namespace stand_in;

namespace {

enum Result {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
  kDriverNotLoaded = 9,
  kVersionMismatch = 25,
};

constexpr unsigned kMemoryClock = 2;
constexpr uint64_t kIdleReason = 1, kReservedBytes = 480ull << 20, kSamplePeriod = 50 * kMillisecond;

struct Utilization {
  unsigned gpu, memory;
};

struct Memory {
  uint64_t total, free, used;
};

struct MemoryV2 {
  unsigned version;
  uint64_t total, reserved, free, used;
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

struct ProcessInfoV1 {
  unsigned pid;
  uint64_t memory_bytes;
};

struct ProcessInfo : ProcessInfoV1 {
  unsigned gpu_instance, compute_instance;
};

class Device {
 public:
  explicit Device(int index) : index(index), hardware(kHardware[index]) { busy_since_sample(sampled_at_); }

  const int index;
  const Hardware& hardware;

  // Of the time since the last sample. Like the real figure, it stays put for a short period.
  unsigned busy_percent() {
    std::lock_guard lock(mutex_);
    const uint64_t time = now();
    if (time - sampled_at_ >= kSamplePeriod) {
      percent_ = std::min<uint64_t>(100, 0.5 + 100.0 * busy_since_sample(time) / (time - sampled_at_));
      sampled_at_ = time;
    }
    return percent_;
  }

  std::vector<ProcessInfo> processes() const {
    std::vector<ProcessInfo> found;
    for (const Board::Seat& seat : Board::shared().seats) {
      const uint64_t bytes = seat.loads[index].memory_bytes;
      if (bytes && seat.taken()) found.push_back({{unsigned(seat.pid), bytes}, UINT32_MAX, UINT32_MAX});
    }
    return found;
  }

  uint64_t used_bytes() const {
    uint64_t total = 0;
    for (const ProcessInfo& process : processes()) total += process.memory_bytes;
    return std::min(total, hardware.memory_bytes - kReservedBytes);
  }

  uint64_t throttle_reasons() const {
    for (const std::string& entry : list_knob("STAND_IN_THROTTLE")) {
      if (entry.starts_with(std::to_string(index) + ":")) return strtoull(entry.c_str() + 2, nullptr, 0);
    }
    return 0;
  }

 private:
  uint64_t busy_since_sample(uint64_t time) {
    uint64_t total = 0;
    for (int number = 0; number < Board::kSeats; number++) {
      const Board::Seat& seat = Board::shared().seats[number];
      const Load& load = seat.loads[index];
      const uint64_t scheduled = load.busy_ns, until = load.busy_until;
      if (until > time && !seat.taken()) continue;  // a dead process's work stops
      const uint64_t done = scheduled - std::min(scheduled, until > time ? until - time : 0);
      total += done - std::min(done, done_[number]);
      done_[number] = done;
    }
    return total;
  }

  std::mutex mutex_;
  uint64_t sampled_at_ = now(), done_[Board::kSeats] = {};
  unsigned percent_ = 0;
};

std::atomic<int> initializations;

Device* device_at(int index) {
  static Device* devices[kDeviceCount] = {new Device(0), new Device(1)};
  return devices[index];
}

template <class Read>
Result query(const Device* device, Read read) {
  if (!initializations) return kUninitialized;
  if (!device) return kInvalidArgument;
  read();
  return kSuccess;
}

// For what some boards and virtual machines cannot tell.
template <class Read>
Result optional_query(const Device* device, Read read) {
  return text_knob("STAND_IN_NVML") == "unsupported" ? kNotSupported : query(device, read);
}

Result text_query(const Device* device, char* target, unsigned size, const std::string& text) {
  return text.size() < size ? query(device, [&] { strcpy(target, text.c_str()); }) : kInsufficientSize;
}

template <class Matches>
Result find_device(Device** device, Result if_missing, Matches matches) {
  if (!initializations) return kUninitialized;
  for (int index = 0; index < kDeviceCount; index++) {
    if (!matches(*device_at(index))) continue;
    *device = device_at(index);
    return kSuccess;
  }
  return if_missing;
}

template <class Info>
Result list_processes(const Device* device, unsigned* count, Info* target) {
  std::vector<ProcessInfo> found;
  if (const Result error = query(device, [&] { found = device->processes(); })) return error;
  const bool fits = found.size() <= *count;
  *count = found.size();
  if (fits) std::copy(found.begin(), found.end(), target);
  return fits ? kSuccess : kInsufficientSize;
}

}  // namespace

extern "C" {

Result nvmlInitWithFlags(unsigned) {
  if (text_knob("STAND_IN_NVML") == "absent") return kDriverNotLoaded;
  device_at(0);  // the first sample starts here
  initializations++;
  return kSuccess;
}

Result nvmlInit_v2() { return nvmlInitWithFlags(0); }

Result nvmlInit() { return nvmlInitWithFlags(0); }

Result nvmlShutdown() {
  return query(device_at(0), [] { initializations--; });
}

const char* nvmlErrorString(Result result) {
  return result == kSuccess ? "Success" : "Error in the stand-in's NVML";
}

Result nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return text_query(device_at(0), text, size, "580.00.00");
}

Result nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return query(device_at(0), [&] { *version = 13000; });
}

Result nvmlDeviceGetCount_v2(unsigned* count) {
  return query(device_at(0), [&] { *count = kDeviceCount; });
}

Result nvmlDeviceGetHandleByIndex_v2(int index, Device** device) {
  return find_device(device, kInvalidArgument, [&](const Device& one) { return one.index == index; });
}

Result nvmlDeviceGetHandleByUUID(const char* uuid, Device** device) {
  return find_device(device, kNotFound, [&](const Device& one) { return one.hardware.uuid_text() == uuid; });
}

Result nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Device** device) {
  unsigned bus = 0;
  sscanf(bus_id, "%*x:%x:", &bus);
  return find_device(device, kNotFound, [&](const Device& one) { return one.hardware.pci_bus == int(bus); });
}

Result nvmlDeviceGetIndex(Device* device, unsigned* index) {
  return query(device, [&] { *index = device->index; });
}

Result nvmlDeviceGetName(Device* device, char* text, unsigned size) {
  return text_query(device, text, size, kDeviceName);
}

Result nvmlDeviceGetUUID(Device* device, char* text, unsigned size) {
  return text_query(device, text, size, device ? device->hardware.uuid_text() : "");
}

Result nvmlDeviceGetPciInfo_v3(Device* device, PciInfo* info) {
  return query(device, [&] {
    const uint8_t bus = device->hardware.pci_bus;
    *info = {"", 0, bus, 0, 0x233010de, 0, ""};
    snprintf(info->legacy_bus_id, sizeof info->legacy_bus_id, "0000:%02X:00.0", bus);
    snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", bus);
  });
}

Result nvmlDeviceGetUtilizationRates(Device* device, Utilization* rates) {
  return query(device, [&] {
    const unsigned busy = device->busy_percent();
    *rates = {busy, busy / 2};
  });
}

// The first version counts the driver's reserve as used, and the second does not.
Result nvmlDeviceGetMemoryInfo(Device* device, Memory* memory) {
  return query(device, [&] {
    const uint64_t total = device->hardware.memory_bytes, used = device->used_bytes() + kReservedBytes;
    *memory = {total, total - used, used};
  });
}

Result nvmlDeviceGetMemoryInfo_v2(Device* device, MemoryV2* memory) {
  if (memory->version != (2 << 24 | sizeof(MemoryV2))) return kVersionMismatch;
  return query(device, [&] {
    const uint64_t total = device->hardware.memory_bytes, used = device->used_bytes();
    *memory = {memory->version, total, kReservedBytes, total - used - kReservedBytes, used};
  });
}

Result nvmlDeviceGetPowerUsage(Device* device, unsigned* milliwatts) {
  return optional_query(device, [&] {
    const unsigned idle = device->hardware.idle_milliwatts;
    *milliwatts = idle + (device->hardware.limit_milliwatts - idle) / 100 * device->busy_percent();
  });
}

Result nvmlDeviceGetEnforcedPowerLimit(Device* device, unsigned* milliwatts) {
  return optional_query(device, [&] { *milliwatts = device->hardware.limit_milliwatts; });
}

Result nvmlDeviceGetPowerManagementLimit(Device* device, unsigned* milliwatts) {
  return nvmlDeviceGetEnforcedPowerLimit(device, milliwatts);
}

Result nvmlDeviceGetMaxClockInfo(Device* device, unsigned clock, unsigned* mhz) {
  return optional_query(
      device, [&] { *mhz = clock == kMemoryClock ? device->hardware.memory_mhz : device->hardware.sm_mhz; });
}

Result nvmlDeviceGetClockInfo(Device* device, unsigned clock, unsigned* mhz) {
  const Result result = nvmlDeviceGetMaxClockInfo(device, clock, mhz);
  if (result == kSuccess && clock != kMemoryClock && device->throttle_reasons()) *mhz /= 2;
  return result;
}

Result nvmlDeviceGetTemperature(Device* device, unsigned, unsigned* celsius) {
  return query(device, [&] { *celsius = device->hardware.idle_celsius + device->busy_percent() * 2 / 5; });
}

// An idle device gives a reason too, which is no throttling.
Result nvmlDeviceGetCurrentClocksEventReasons(Device* device, uint64_t* reasons) {
  return optional_query(
      device, [&] { *reasons = device->throttle_reasons() | (device->busy_percent() ? 0 : kIdleReason); });
}

Result nvmlDeviceGetCurrentClocksThrottleReasons(Device* device, uint64_t* reasons) {
  return nvmlDeviceGetCurrentClocksEventReasons(device, reasons);
}

// torch asks this version when it runs out of memory.
Result nvmlDeviceGetComputeRunningProcesses(Device* device, unsigned* count, ProcessInfoV1* target) {
  return list_processes(device, count, target);
}

Result nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count, ProcessInfo* target) {
  return list_processes(device, count, target);
}
}
