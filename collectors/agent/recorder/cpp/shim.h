// From torch/csrc/autograd/profiler_kineto.h.
#pragma once

#include <cstdint>
#include <string>

namespace at {
enum class RecordScope : uint8_t;
}

namespace torch::autograd::profiler {
__attribute__((visibility("default"))) void reportBackendEventToActiveKinetoProfiler(
    int64_t start_us, int64_t end_us, int64_t debug_handle, at::RecordScope scope, const std::string& name,
    const std::string& backend);
}
