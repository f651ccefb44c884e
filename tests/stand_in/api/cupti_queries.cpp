// libcupti: its version, its clock, its errors' names and the ids of CUDA's objects.
#include "../machine/machine.h"
#include "../tracing/client_clock.h"
#include "refusals.h"
#include "result_names.h"

using namespace stand_in;

namespace {

template <class Value>
CUptiResult answer(Value* target, std::type_identity_t<Value> value) {
  if (!target) return CUPTI_ERROR_INVALID_PARAMETER;
  *target = value;
  return CUPTI_SUCCESS;
}

}  // namespace

extern "C" {

CUptiResult cuptiGetVersion(uint32_t* version) {
  MAY_REFUSE();
  return answer(version, number_knob("STAND_IN_CUPTI_VERSION", CUPTI_API_VERSION));
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** name) {
  MAY_REFUSE();
  const bool known = size_t(result) < std::size(kResultNames) && kResultNames[result];
  return known ? answer(name, kResultNames[result]) : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetErrorMessage(CUptiResult result, const char** message) {
  return cuptiGetResultString(result, message);
}

CUptiResult cuptiGetTimestamp(uint64_t* stamp) {
  MAY_REFUSE();
  return answer(stamp, client_now());
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) {
  MAY_REFUSE();
  return context ? answer(id, reinterpret_cast<Context*>(context)->id) : CUPTI_ERROR_INVALID_CONTEXT;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* id) {
  MAY_REFUSE();
  const Context* meant = context ? reinterpret_cast<Context*>(context) : bound_context();
  return meant ? answer(id, meant->device) : CUPTI_ERROR_INVALID_DEVICE;
}

CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream stream, uint8_t, uint32_t* id) {
  MAY_REFUSE();
  return driver_started() && bound_context() ? answer(id, stream_of(stream).id) : CUPTI_ERROR_INVALID_STREAM;
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t* id) {
  MAY_REFUSE();
  return graph ? answer(id, reinterpret_cast<Graph*>(graph)->id) : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec executable, uint32_t* id) {
  MAY_REFUSE();
  return cuptiGetGraphId(reinterpret_cast<CUgraph>(executable), id);
}
}
