// The process's one client of CUPTI. A thread of its own flushes and writes, so the program's never wait for either.
#pragma once

#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "guest.h"
#include "writer.h"

namespace pprof_run::cupti {

class Client {
 public:
  const Api api;
  const pid_t pid = getpid();  // CUPTI does not survive a fork

  Client(const Api& api, Spool& spool, uint64_t kinds) : api(api), spool_(spool), kinds_(kinds) {}

  // Returns why it cannot, or nothing.
  std::string attach(RequestBuffer request, CompleteBuffer complete) {
    if (!runtime_.are_known()) return "CUPTI does not name the runtime's calls";
    // One buffer for all threads keeps records nearly in order, and bounds the memory.
    uint8_t off = 0;
    size_t size = sizeof off;
    api.set_attribute(kPerThreadBuffers, &size, &off);
    api.enable_event_times(0);  // they would make streams wait for each other
    std::string refusal = api.refusal(api.register_clock, stamp);
    if (refusal.empty()) refusal = api.refusal(api.register_buffers, request, complete);
    if (refusal.empty()) refusal = update([&] { is_wanted_ = true; });
    if (refusal.empty()) refusal = start_thread();
    if (!refusal.empty()) update([&] { is_wanted_ = false; });
    return refusal;
  }

  // Takes what the device finishes in time, then leaves CUPTI. It never waits on the device itself.
  void stop(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!stop_by_) stop_by_ = std::chrono::steady_clock::now() + patience;
    changed_.notify_all();
    changed_.wait_until(lock, *stop_by_ + std::chrono::seconds(1), [&] { return is_stopped_; });
  }

  // For when nothing more will be recorded. Work that is under way still comes in.
  void rest(bool resting) {
    rests_from_ = resting ? spool_.clock.ticks() : UINT64_MAX;
    if (!resting) update([&] { is_wanted_ = !is_stopped_; });
  }

  // Why the records cannot be trusted, or stopped coming.
  const char* doubt() const { return doubt_; }

  bool is_in_charge() {
    std::lock_guard lock(mutex_);
    return !is_stopped_ || guest_.is_recording();
  }

  // What CUPTI calls.

  void lend(uint8_t** bytes, size_t* size) {
    std::lock_guard lock(mutex_);
    Buffer& buffer = buffers_.lend(spool_.clock.ticks());
    buffer.guests_kinds = guest_.kinds;
    *bytes = buffer.bytes.get(), *size = buffer.size;
  }

  void take_back(void* context, uint32_t stream, uint8_t* bytes, size_t used) {
    count_dropped(context, stream);
    std::lock_guard lock(mutex_);
    if (Buffer* buffer = buffers_.take_back(bytes, used)) {
      buffer->was_forced = forcing_ != 0;
      guest_.copy(api, *buffer);
    }
    if (!is_stopped_ && !buffers_.are_too_many_filled()) return;
    for (const Buffer& each : buffers_.take_filled()) api.walk(each.bytes.get(), each.used, [&](auto...) { ++dropped_; });
  }

  // What Kineto calls, in place of CUPTI.

  void admit_guest(RequestBuffer request, CompleteBuffer complete) {
    std::lock_guard lock(mutex_);
    guest_.request = request, guest_.complete = complete;
  }

  int switch_for_guest(Activity kind, bool on) {
    if (!(bit(kind) & kKinds)) {
      if (const int result = (on ? api.enable : api.disable)(kind)) return result;
    }
    api.flush(0);  // so that few buffers hold records from both sides of the switch
    update([&] {
      guest_.kinds = on ? guest_.kinds | bit(kind) : guest_.kinds & ~bit(kind);
      for (auto& [address, buffer] : buffers_.lent) buffer.guests_kinds |= guest_.kinds;
      if (on) guest_.borrow();
    });
    return 0;
  }

  int flush_for_guest(uint32_t flags) {
    if (std::lock_guard lock(mutex_); !guest_.is_recording()) return 0;
    const int result = flush(flags);
    std::lock_guard lock(mutex_);
    guest_.hand_back();
    if (guest_.kinds != 0 || !(flags & kForced)) guest_.borrow();
    return result;
  }

 private:
  static constexpr auto kPeriod = std::chrono::milliseconds(60), kPeriodAtTheEnd = std::chrono::milliseconds(2);

  int flush(uint32_t flags) {
    forcing_ += flags & kForced;
    const int result = api.flush(flags);
    forcing_ -= flags & kForced;
    return result;
  }

  // Makes a change, then has CUPTI record what we and the guest now want. Returns a refusal, or nothing.
  template <typename Change>
  std::string update(Change change) {
    // CUPTI holds locks of its own while it calls us, so it is never called under the one that those calls take.
    std::lock_guard switching(switch_mutex_);
    std::unique_lock lock(mutex_);
    change();
    const uint64_t guests = guest_.kinds & kKinds, wanted = guests | (is_wanted_ ? kinds_ : 0);
    lock.unlock();
    std::string refusal;
    for (uint32_t number = 0; number < 64; ++number) {
      const auto kind = static_cast<Activity>(number);
      const bool is_on = wanted & bit(kind), has_switched = (wanted ^ enabled_) & bit(kind);
      if (has_switched && !is_on) api.disable(kind);
      if (has_switched && is_on) {
        const std::string own = api.refusal(api.enable, kind);
        if (refusal.empty() && bit(kind) & kNeededKinds) refusal = own;
      }
      if (is_call(kind) && is_on && (has_switched || (guests ^ guests_enabled_) & bit(kind))) {
        (kind == Activity::kRuntimeCall ? runtime_ : driver_).record_look_ups(guests & bit(kind));
      }
    }
    enabled_ = wanted, guests_enabled_ = guests;
    return refusal;
  }

  std::string start_thread() {
    // It inherits this mask, so it never takes a signal that is meant for the program.
    sigset_t all, programs;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &programs);
    pthread_t thread;
    const auto run = [](void* self) -> void* { return static_cast<Client*>(self)->serve(), nullptr; };
    const int error = pthread_create(&thread, nullptr, run, this);
    pthread_sigmask(SIG_SETMASK, &programs, nullptr);
    if (error == 0) pthread_detach(thread);
    return error == 0 ? "" : std::string("no thread could be started (") + std::strerror(error) + ")";
  }

  void serve() {
    prctl(PR_SET_NAME, "pprof-run");
    try {
      Writer writer(spool_, api, runtime_, driver_, stamps_);
      writer.note_watermark(attached_at_);
      bool has_probed = false;
      while (doubt_ == nullptr && !sleep(kPeriod, false)) {
        has_probed = has_probed || probe();
        const uint64_t whole_until = round(writer, 0);
        const auto is_needed = [&] { return whole_until <= rests_from_ && !spool_.failed; };
        if (!is_needed()) update([&] { is_wanted_ &= is_needed(); });
      }
      drain(writer);
    } catch (const std::exception&) {
      doubt_ = "the collector ran out of memory";
    }
    std::lock_guard lock(mutex_);
    is_stopped_ = true;
    changed_.notify_all();
  }

  void drain(Writer& writer) {
    const uint64_t answered = writer.own_calls, asked_at = spool_.clock.ticks();
    const bool has_probed = (answered != 0 || !writer.has_seen_records) && probe();
    bool is_whole = false;
    while (!(is_whole = round(writer, 0) >= asked_at) && doubt_ == nullptr && !sleep(kPeriodAtTheEnd, true)) continue;
    update([&] { is_wanted_ = false; });
    // Forcing costs the guest its running work too.
    const bool spares_guest = (is_whole || doubt_ != nullptr) && (std::lock_guard(mutex_), guest_.is_recording());
    round(writer, spares_guest ? 0 : kForced);
    if (doubt_ == nullptr) doubt_ = writer.probation.judge(true);
    if (doubt_ != nullptr || !has_probed || !writer.was_whole || writer.own_calls != answered) return;
    if (answered != 0) doubt_ = "another tool took CUPTI over";
    if (!writer.has_seen_records) doubt_ = "CUPTI gave no records. Another tool may hold it, such as Nsight or DCGM";
  }

  // Returns whether to stop: at once or, while `draining`, when the patience is spent.
  bool sleep(std::chrono::milliseconds period, bool draining) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, period, [&] { return stop_by_ && !draining; })) return true;
    return draining && (!stop_by_ || std::chrono::steady_clock::now() > *stop_by_);
  }

  // CUPTI does not say when another tool takes it over. A call of ours then gives no record.
  bool probe() {
    if (std::lock_guard lock(mutex_); guest_.is_recording() || !is_wanted_ || spool_.is_held()) return false;
    int version = 0;
    return api.harmless_call(&version) == 0;
  }

  // Returns the watermark.
  uint64_t round(Writer& writer, uint32_t flags) {
    const uint64_t began = spool_.clock.ticks();
    if (flush(flags) != 0 && doubt_ == nullptr) doubt_ = "CUPTI refused to hand its records over";
    count_dropped(nullptr, 0);
    std::unique_lock lock(mutex_);
    const std::vector<Buffer> filled = buffers_.take_filled();
    const uint64_t whole_until = buffers_.whole_until(began);
    lock.unlock();

    writer.stamps.refresh();
    // It may have been open at any time since the last round, unless both find it held and nothing stirred.
    const uint64_t signs = spool_.signs_of_recording;
    const bool is_held = spool_.is_held(), was_held = std::exchange(was_held_, is_held);
    if (std::exchange(signs_, signs) != signs || !is_held || !was_held) recorded_until_ = spool_.clock.ticks();
    for (const Buffer& buffer : filled) {
      if (buffer.lent_at > recorded_until_) continue;  // the reader leaves out the rest of what was held
      if (const double device_ns = writer.write(buffer); device_ns != 0) {
        std::lock_guard resizing(mutex_);
        buffers_.fit_size(buffer.used, device_ns);
      }
    }
    writer.note_loss(Loss::kDropped, dropped_.exchange(0));
    writer.note_watermark(whole_until);
    with_stream([](Stream&, const Spool&) {});  // reads the clock, which no op may be doing
    if (doubt_ == nullptr) doubt_ = writer.probation.judge(false);
    return whole_until;
  }

  void count_dropped(void* context, uint32_t stream) {
    if (size_t count = 0; api.dropped(context, stream, &count) == 0) dropped_ += count;
  }

  Spool& spool_;
  const uint64_t kinds_;
  const Calls runtime_{api, Activity::kRuntimeCall}, driver_{api, Activity::kDriverCall};
  const Stamps stamps_{spool_.clock};
  const uint64_t attached_at_ = spool_.clock.ticks();
  std::atomic<const char*> doubt_{nullptr};
  std::atomic<uint64_t> dropped_{0}, forcing_{0}, rests_from_{UINT64_MAX};
  uint64_t signs_ = 0, recorded_until_ = 0;
  bool was_held_ = false;

  std::mutex switch_mutex_;  // for the next line
  uint64_t enabled_ = 0, guests_enabled_ = 0;

  std::mutex mutex_;  // for the rest
  std::condition_variable changed_;
  Buffers buffers_;
  Guest guest_;
  std::optional<std::chrono::steady_clock::time_point> stop_by_;
  bool is_wanted_ = false, is_stopped_ = false;
};

}  // namespace pprof_run::cupti
