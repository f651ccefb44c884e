// What the program reports itself: scopes, and a backend's events.
#pragma once

#include <ATen/record_function.h>

#include "profiler_state.h"
#include "shim.h"
#include "state.h"

PPROF_RUN_EXPORT void* pprof_run_open_scope(const char* name, int64_t debug_handle) noexcept {
  auto* scope = new (std::nothrow) at::RecordFunction(at::RecordScope::USER_SCOPE);
  if (scope != nullptr && scope->isActive()) {
    scope->setDebugHandle(debug_handle);
    scope->before(name, c10::ArrayRef<const c10::IValue>());
  }
  return scope;
}

PPROF_RUN_EXPORT void pprof_run_close_scope(void* scope) noexcept { delete static_cast<at::RecordFunction*>(scope); }

PPROF_RUN_EXPORT void pprof_run_report_event(const char* name, int64_t start_ns, int64_t end_ns, const char* backend,
                                             int64_t debug_handle) noexcept {
  using namespace pprof_run;
  if (paused) return;
  with_stream([&](Stream& stream, const Spool&) {
    stream.note(kReportStart, start_ns, 0, name);
    stream.note(kReportEnd, end_ns, 0, backend);
    stream.note(kReportHandle, debug_handle, 0, 0u);
  });
}

// The shim calls this in place of torch's function. This library was bound to the real one before that.
PPROF_RUN_EXPORT void pprof_run_on_backend_event(int64_t start_us, int64_t end_us, int64_t debug_handle,
                                                 at::RecordScope scope, const std::string& name,
                                                 const std::string& backend) {
  pprof_run_report_event(name.c_str(), start_us * 1000, end_us * 1000, backend.c_str(), debug_handle);
  // torch takes whatever state it finds for Kineto's.
  if (!pprof_run::has_our_state()) {
    torch::autograd::profiler::reportBackendEventToActiveKinetoProfiler(start_us, end_us, debug_handle, scope, name,
                                                                        backend);
  }
}
