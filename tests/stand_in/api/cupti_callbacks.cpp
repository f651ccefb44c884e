// libcupti: the callback API.
#include "../tracing/calls.h"
#include "../tracing/subscriber.h"
#include "refusals.h"

using namespace stand_in;

namespace {

Subscriber* subscriber_of(CUpti_SubscriberHandle handle) {
  auto* given = reinterpret_cast<Subscriber*>(handle);
  return given == subscriber ? given : nullptr;
}

}  // namespace

extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data) {
  if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
  if (refuses(__func__) || subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = new Subscriber{callback, user_data};
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(subscriber.load());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data,
                              CUpti_SubscriberParams*) {
  return refuses(__func__) ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
                           : cuptiSubscribe(handle, callback, user_data);
}

// The subscriber is never freed, as another thread may be inside its callback.
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  MAY_REFUSE();
  if (!subscriber_of(handle)) return CUPTI_ERROR_INVALID_PARAMETER;
  subscriber = nullptr;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  MAY_REFUSE(domain);
  Subscriber* listener = subscriber_of(handle);
  if (!listener || domain >= CUPTI_CB_DOMAIN_SIZE || id >= Subscriber::kMostIds)
    return CUPTI_ERROR_INVALID_PARAMETER;
  listener->enabled[domain][id] = on;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  MAY_REFUSE(domain);
  Subscriber* listener = subscriber_of(handle);
  if (!listener || domain >= CUPTI_CB_DOMAIN_SIZE) return CUPTI_ERROR_INVALID_PARAMETER;
  std::fill_n(listener->enabled[domain], Subscriber::kMostIds, on != 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  MAY_REFUSE(domain);
  return name && (*name = callback_name(domain, id)) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}
}
