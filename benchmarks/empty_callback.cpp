// A RecordFunction callback that does nothing: the least that any op profiler can cost.
#include <ATen/record_function.h>

extern "C" void start() {
  at::addGlobalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> { return nullptr; },
      [](const at::RecordFunction&, at::ObserverContext*) {}));
}
