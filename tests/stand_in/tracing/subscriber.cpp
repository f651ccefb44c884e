#include "subscriber.h"

#include "calls.h"

namespace stand_in {

void announce_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site,
                   uint64_t* shared, cudaError_t result) {
  const Subscriber* listener = subscriber;
  if (!listener || !listener->enabled[domain][id]) return;
  Context* context = bound_context();
  CUpti_CallbackData data{};
  data.callbackSite = site;
  data.functionName = callback_name(domain, id);
  data.functionReturnValue = &result;
  data.context = reinterpret_cast<CUcontext>(context);
  data.contextUid = context ? context->id : 0;
  data.correlationData = shared;
  data.correlationId = current_correlation();
  listener->callback(listener->user_data, domain, id, &data);
}

void announce_context(Context& context) {
  const Subscriber* listener = subscriber;
  if (!listener || !listener->enabled[CUPTI_CB_DOMAIN_RESOURCE][CUPTI_CBID_RESOURCE_CONTEXT_CREATED]) return;
  CUpti_ResourceData data{};
  data.context = reinterpret_cast<CUcontext>(&context);
  listener->callback(listener->user_data, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
                     &data);
}

}  // namespace stand_in
