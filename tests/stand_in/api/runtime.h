// What the files of libcudart share.
#pragma once

#include "../tracing/calls.h"

namespace stand_in {

inline thread_local cudaError_t last_error;

template <class Body>
cudaError_t runtime_call(CUpti_CallbackId id, Body body) {
  const cudaError_t result = traced(CUPTI_CB_DOMAIN_RUNTIME_API, id, body);
  if (result != cudaSuccess && result != cudaErrorNotReady) last_error = result;
  return result;
}

}  // namespace stand_in

#define RUNTIME_CALL(id, ...) stand_in::runtime_call(CUPTI_RUNTIME_TRACE_CBID_##id, [&] { __VA_ARGS__; })
