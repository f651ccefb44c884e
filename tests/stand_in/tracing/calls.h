// Wraps each runtime and driver call: its correlation id, its activity record and the subscriber's callbacks.
#pragma once

#include <type_traits>

#include "../machine/machine.h"

namespace stand_in {

class Call {
 public:
  Call(CUpti_CallbackDomain domain, CUpti_CallbackId id);
  void finish(cudaError_t result);

 private:
  CUpti_CallbackDomain domain_;
  CUpti_CallbackId id_;
  uint32_t correlation_, outer_correlation_;
  uint64_t start_ = 0;  // 0 if it gets no record
  uint64_t subscriber_data_ = 0;
};

// `body` returns nothing or an error code, or throws a Failure.
template <class Body>
cudaError_t traced(CUpti_CallbackDomain domain, CUpti_CallbackId id, Body body) {
  Call call(domain, id);
  cudaError_t result = cudaSuccess;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
    } else {
      result = body();
    }
  } catch (const Failure& failure) {
    result = failure.code;
  }
  call.finish(result);
  return result;
}

uint32_t current_correlation();
uint32_t reported_thread_id();
std::vector<uint64_t>& external_ids(CUpti_ExternalCorrelationKind kind);
const char* callback_name(CUpti_CallbackDomain domain, CUpti_CallbackId id);

}  // namespace stand_in
