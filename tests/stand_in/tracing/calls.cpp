#include "calls.h"

#include <pthread.h>

#include "buffers.h"
#include "callback_names.h"
#include "client_clock.h"
#include "settings.h"
#include "subscriber.h"

namespace stand_in {
namespace {

std::atomic<uint32_t> last_correlation;
thread_local uint32_t thread_correlation;

// A child that is forked after this keeps the parent's id, but it records nothing.
uint32_t process_id() {
  static const pid_t id = getpid();
  return id;
}

void report_external_ids(uint32_t correlation) {
  if (!settings.kinds[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION]) return;
  for (int number = 0; number < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; number++) {
    const auto kind = CUpti_ExternalCorrelationKind(number);
    const auto& ids = external_ids(kind);
    if (ids.empty()) continue;
    const CUpti_ActivityExternalCorrelation record{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, kind, ids.back(),
                                                   correlation, 0};
    append_record(&record);
  }
}

}  // namespace

Call::Call(CUpti_CallbackDomain domain, CUpti_CallbackId id)
    : domain_(domain), id_(id), correlation_(++last_correlation), outer_correlation_(thread_correlation) {
  thread_correlation = correlation_;
  announce_call(domain, id, CUPTI_API_ENTER, &subscriber_data_, cudaSuccess);
  if (!(domain == CUPTI_CB_DOMAIN_RUNTIME_API ? settings.runtime_calls[id] : settings.driver_calls[id]))
    return;
  start_ = client_now();
  report_external_ids(correlation_);
}

void Call::finish(cudaError_t result) {
  if (start_) {
    const auto kind =
        domain_ == CUPTI_CB_DOMAIN_RUNTIME_API ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
    const CUpti_ActivityAPI record{
        kind, id_, start_, client_now(), process_id(), reported_thread_id(), correlation_, result};
    append_record(&record);
  }
  announce_call(domain_, id_, CUPTI_API_EXIT, &subscriber_data_, result);
  thread_correlation = outer_correlation_;
}

uint32_t current_correlation() { return thread_correlation; }

uint32_t reported_thread_id() {
  thread_local const pid_t system_id = gettid();
  return settings.thread_id_type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM ? system_id
                                                                         : uint32_t(pthread_self());
}

// Never freed, as torch makes calls while a thread's own objects are being destroyed.
std::vector<uint64_t>& external_ids(CUpti_ExternalCorrelationKind kind) {
  thread_local auto* stacks = new std::vector<uint64_t>[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];
  return stacks[kind];
}

const char* callback_name(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API && id < std::size(kRuntimeNames)) return kRuntimeNames[id];
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id < std::size(kDriverNames)) return kDriverNames[id];
  return nullptr;
}

}  // namespace stand_in
