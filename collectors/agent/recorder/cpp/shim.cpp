// Stands in for torch's function of the same name, for every library that is loaded afterwards.
//
// torch's own needs Kineto running on the calling thread. This is a library apart, with no dependencies,
// because it is loaded globally, and that would make all of torch's symbols global too.
#include "shim.h"

extern "C" {
__attribute__((visibility("default"))) decltype(&torch::autograd::profiler::reportBackendEventToActiveKinetoProfiler)
    pprof_run_backend_hook = nullptr;
}

void torch::autograd::profiler::reportBackendEventToActiveKinetoProfiler(int64_t start_us, int64_t end_us,
                                                                         int64_t debug_handle, at::RecordScope scope,
                                                                         const std::string& name,
                                                                         const std::string& backend) {
  if (pprof_run_backend_hook != nullptr) pprof_run_backend_hook(start_us, end_us, debug_handle, scope, name, backend);
}
