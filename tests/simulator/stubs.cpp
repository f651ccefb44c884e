// torch's profiler stubs: timing events on the device, and NVTX or ITT ranges, which go to standard output.
#include <torch/csrc/profiler/stubs/base.h>

#include <cstdio>

#include "device.h"

namespace sim {
namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

struct Stubs : torch::profiler::impl::ProfilerStubs {
  explicit Stubs(const char* label) : label(label) {}

  bool enabled() const override { return true; }
  void record(c10::DeviceIndex* device, ProfilerVoidEventStub* event, int64_t*) const override {
    std::lock_guard lock(mutex);
    *device = 0;
    *event = std::make_shared<int64_t>(std::max(now(), busy_until[current_stream]));
  }
  float elapsed(const ProfilerVoidEventStub* from, const ProfilerVoidEventStub* to) const override {
    return (*static_cast<int64_t*>(to->get()) - *static_cast<int64_t*>(from->get())) / 1000.0f;
  }
  void rangePush(const char* name) const override { dprintf(1, "%s push %s\n", label, name); }
  void rangePop() const override { dprintf(1, "%s pop\n", label); }
  void mark(const char*) const override {}
  void onEachDevice(std::function<void(int)> visit) const override { visit(0); }
  void synchronize() const override {}

  const char* label;
};

}  // namespace

extern "C" void sim_register_timing_stubs() { torch::profiler::impl::registerPrivateUse1Methods(new Stubs("sim")); }

extern "C" void sim_register_range_stubs() {
  torch::profiler::impl::registerCUDAMethods(new Stubs("nvtx"));
  torch::profiler::impl::registerITTMethods(new Stubs("itt"));
}

}  // namespace sim
