// What a backend written in C++ reports by itself.
#include <ATen/record_function.h>
#include <torch/csrc/autograd/profiler_kineto.h>

extern "C" void sim_report_backend_event(int64_t start_us, int64_t end_us, int64_t debug_handle) {
  torch::autograd::profiler::reportBackendEventToActiveKinetoProfiler(
      start_us, end_us, debug_handle, at::RecordScope::LITE_INTERPRETER, "fused_block", "sim_compiler");
}

extern "C" void sim_run_with_debug_handle(int64_t debug_handle) {
  at::RecordFunction function(at::RecordScope::FUNCTION);
  if (!function.isActive()) return;
  function.setDebugHandle(debug_handle);
  function.before("with_handle", c10::ArrayRef<const c10::IValue>());
}
