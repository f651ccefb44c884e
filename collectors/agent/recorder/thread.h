// What the recorder keeps for each thread, and for each event that is open.
#pragma once

#include <ATen/record_function.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <new>
#include <optional>

#include "stream.h"

namespace pprof_run {

class DeviceWatch;
class PythonStacks;
class Thread;

struct OpenEvent final : at::ObserverContext {
  // torch deletes a context after its event. One that belongs to a thread goes back there instead.
  void operator delete(OpenEvent* event, std::destroying_delete_t);

  const Spool* spool = nullptr;
  Thread* owner = nullptr;  // set if the event cannot leave its thread
  const Thread* range_on = nullptr;  // where an NVTX or ITT range is open for it
  OpenEvent* next_spare = nullptr;
  Position position{};
  std::shared_ptr<std::atomic<bool>> inside_op;  // to clear at the end, for an outermost op
};

class Thread {
 public:
  explicit Thread(Spool& spool) : spool(&spool), stream(std::in_place, spool) {}

  void find_stack() {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    void* bottom = nullptr;
    size_t bytes = 0;
    if (pthread_attr_getstack(&attributes, &bottom, &bytes) == 0) {
      // The main thread's stack is reported as far as it may grow, which can be into the heap.
      stack_bytes_ = std::min<size_t>(bytes, 8 << 20);
      stack_bottom_ = reinterpret_cast<uintptr_t>(bottom) + bytes - stack_bytes_;
    }
    pthread_attr_destroy(&attributes);
  }

  ~Thread() {
    while (spares_ != nullptr) {
      spares_->owner = nullptr;
      delete std::exchange(spares_, spares_->next_spare);
    }
  }

  // Nearly every RecordFunction is a local variable, and so ends on the thread that began it.
  bool is_local(const at::RecordFunction& function) const {
    return reinterpret_cast<uintptr_t>(&function) - stack_bottom_ < stack_bytes_;
  }

  // The stream, or a new one if its table of names is full.
  Stream& fresh_stream() {
    if (stream->names_full()) [[unlikely]] renew_stream();
    return *stream;
  }

  // A local one's context costs no allocation.
  std::unique_ptr<OpenEvent> open(const at::RecordFunction& function) {
    open_locals += is_local(function);
    if (is_local(function) && spares_ != nullptr) [[likely]] {
      return std::unique_ptr<OpenEvent>(std::exchange(spares_, spares_->next_spare));
    }
    auto event = std::make_unique<OpenEvent>();
    event->spool = spool;
    event->owner = is_local(function) ? this : nullptr;
    return event;
  }

  [[gnu::noinline]] void renew_stream() { stream.emplace(*spool); }

  void take_back(OpenEvent* event) {
    --open_locals;
    event->next_spare = std::exchange(spares_, event);
  }

  // What every event touches comes first, on one cache line.
  Spool* const spool;
  bool marking = false;
  uint8_t until_sample = 1;  // outermost ops
  uint32_t open_locals = 0;
  uint64_t last_end = 0;

 private:
  uintptr_t stack_bottom_ = 0;
  size_t stack_bytes_ = 0;
  OpenEvent* spares_ = nullptr;

 public:
  // Shared, because an op may end on another thread, after this one has gone.
  const std::shared_ptr<std::atomic<bool>> inside_op = std::make_shared<std::atomic<bool>>(false);
  std::shared_ptr<DeviceWatch> watch;
  std::shared_ptr<PythonStacks> stacks;
  std::optional<Stream> stream;
};

inline void OpenEvent::operator delete(OpenEvent* event, std::destroying_delete_t) {
  if (event->owner != nullptr) return event->owner->take_back(event);
  event->~OpenEvent();
  ::operator delete(event);
}

}  // namespace pprof_run
