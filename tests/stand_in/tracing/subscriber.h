// CUPTI's callback API, which one client at a time may hold.
#pragma once

#include "../machine/machine.h"

namespace stand_in {

struct Subscriber {
  static constexpr CUpti_CallbackId kMostIds = 1024;

  CUpti_CallbackFunc callback;
  void* user_data;
  std::atomic<bool> enabled[CUPTI_CB_DOMAIN_SIZE][kMostIds] = {};
};

inline std::atomic<Subscriber*> subscriber;

void announce_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site,
                   uint64_t* shared, cudaError_t result);
void announce_context(Context& context);

}  // namespace stand_in
