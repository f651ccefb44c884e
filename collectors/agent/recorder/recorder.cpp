// The RecordFunction callback, and the C functions that the agent calls through ctypes.
#include <ATen/record_function.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "device_watch.h"
#include "emit.h"
#include "state.h"

namespace pprof_run {
namespace {

template <bool kOutermostOnly>
std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& function) noexcept {
  Spool* spool = writable_spool();
  if (spool == nullptr) return nullptr;
  try {
    Thread& thread = thread_of(*spool);
    const bool limited = kOutermostOnly && function.scope() != at::RecordScope::USER_SCOPE;
    if (thread.marking || (limited && thread.inside_op->load(std::memory_order_relaxed))) return nullptr;

    auto event = thread.open(function);
    if (limited && !function.isAsync()) {
      event->inside_op = thread.inside_op;
      event->inside_op->store(true, std::memory_order_relaxed);
    }
    if (emitting && !function.isAsync()) [[unlikely]] {
      push_range(function.name());
      event->range_on = &thread;
    }
    event->position = thread.fresh_stream().begin(static_cast<uint32_t>(function.scope()), function.name());
    return event;
  } catch (...) {
    spool->fail(ENOMEM);
    return nullptr;
  }
}

void on_end(const at::RecordFunction&, at::ObserverContext* context) noexcept {
  if (context == nullptr) return;
  auto& event = static_cast<OpenEvent&>(*context);
  // A range can be closed only on the thread that opened it.
  if (event.range_on != nullptr && std::exchange(event.range_on, nullptr) == current_thread) [[unlikely]] pop_range();
  Spool* spool = writable_spool();
  if (spool != event.spool) return;  // stopped, or begun before a fork
  try {
    (event.owner != nullptr ? *event.owner : thread_of(*spool)).stream->end(event.position);
    if (event.inside_op) std::exchange(event.inside_op, nullptr)->store(false, std::memory_order_relaxed);
  } catch (...) {
    spool->fail(ENOMEM);
  }
}

void register_callback(uint32_t scope_mask, bool outermost_only) {
  std::unordered_set<at::RecordScope> scopes;
  for (uint32_t scope = 0; scope < static_cast<uint32_t>(at::RecordScope::NUM_SCOPES); ++scope) {
    if (scope_mask >> scope & 1) scopes.insert(static_cast<at::RecordScope>(scope));
  }
  pthread_key_create(&thread_exit_key, release_thread);
  pthread_atfork(nullptr, nullptr, [] { active_spool = nullptr; });
  at::addGlobalCallback(
      at::RecordFunctionCallback(outermost_only ? on_begin<true> : on_begin<false>, on_end).scopes(scopes));
}

}  // namespace
}  // namespace pprof_run

// Records into `folder` from now on; a forked child calls it again with its own. Returns an errno, or 0.
PPROF_RUN_EXPORT int pprof_run_start(const char* folder, uint64_t origin_ns, uint32_t scope_mask,
                                     bool outermost_only) noexcept {
  using namespace pprof_run;
  try {
    auto spool = std::make_unique<Spool>();
    spool->folder = folder;
    int error = 0;
    spool->status = static_cast<Status*>(map_new_file(spool->folder + "/status", sizeof(Status), error));
    if (spool->status == nullptr) return error;
    spool->clock.start(origin_ns);
    spool->status->first_reading = spool->clock.first();

    static std::once_flag registered;
    std::call_once(registered, register_callback, scope_mask, outermost_only);
    active_spool = spool.release();
    return 0;
  } catch (...) {
    return ENOMEM;
  }
}

// Shows Kineto an event called `name`, and returns our ticks from within it, to tie the two clocks together.
PPROF_RUN_EXPORT uint64_t pprof_run_mark(const char* name) noexcept {
  using namespace pprof_run;
  Spool* spool = active_spool;
  if (spool == nullptr) return 0;
  try {
    Thread& thread = thread_of(*spool);
    at::RecordFunction marker(at::RecordScope::BUILD_FEATURE);
    thread.marking = true;
    if (marker.isActive()) marker.before(name);
    const uint64_t now = spool->clock.ticks();
    marker.end();
    thread.marking = false;
    thread.stream->keep_clock_fresh(now);
    return now;
  } catch (...) {
    spool->fail(ENOMEM);
    return 0;
  }
}
