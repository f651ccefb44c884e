// Device time for a backend with no Kineto plug-in: its own timing events, recorded around each outermost op.
#pragma once

#include <torch/csrc/profiler/stubs/base.h>

#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "state.h"

namespace pprof_run {

class DeviceSpans {
 public:
  struct Span {
    std::string op;
    ClockReading launched{};
    uint32_t tid = 0;
    c10::DeviceIndex device = 0;
    torch::profiler::impl::ProfilerVoidEventStub begin, end;
  };

  static bool available() { return stubs() != nullptr && stubs()->enabled(); }

  static Span begin(const Spool& spool, const char* op) {
    static thread_local const auto tid = static_cast<uint32_t>(syscall(SYS_gettid));
    Span span{op, spool.clock.read_both(), tid, 0, nullptr, nullptr};
    int64_t unused = 0;
    stubs()->record(&span.device, &span.begin, &unused);
    return span;
  }

  void end(Spool& spool, Span span) {
    c10::DeviceIndex device = 0;
    int64_t unused = 0;
    stubs()->record(&device, &span.end, &unused);
    std::lock_guard lock(mutex_);
    if (device == span.device) pending_.push_back(std::move(span));
    // Reading an event waits for it, so only old ones are read.
    if (pending_.size() > kMostPending) write_oldest(spool);
  }

  void flush(Spool& spool) {
    std::lock_guard lock(mutex_);
    while (!pending_.empty()) write_oldest(spool);
    last_.clear();
  }

 private:
  static constexpr size_t kMostPending = 4096;

  struct Anchor {
    torch::profiler::impl::ProfilerVoidEventStub event;
    double run_ns = 0;
  };

  static const torch::profiler::impl::ProfilerStubs* stubs() { return torch::profiler::impl::privateuse1Stubs(); }

  // The stubs give only the time between two events, as a float. So each start is taken from the one before.
  void write_oldest(Spool& spool) {
    const Span span = std::move(pending_.front());
    pending_.pop_front();
    Anchor& last = last_[span.device];
    const double reckoned = last.event ? last.run_ns + 1e3 * stubs()->elapsed(&last.event, &span.begin) : 0;
    last = {span.begin, std::max(reckoned, static_cast<double>(span.launched.run_ns))};
    const double end = last.run_ns + 1e3 * std::max(stubs()->elapsed(&span.begin, &span.end), 0.0f);
    Stream& stream = thread_of(spool).fresh_stream();
    stream.note(kSpan, span.launched.ticks, span.tid, span.op.c_str());
    stream.note(kSpan + 1, static_cast<uint64_t>(last.run_ns), std::max<int>(span.device, 0), 0u);
    stream.note(kSpan + 2, static_cast<uint64_t>(end), 0, 0u);
    stream.keep_clock_fresh(spool.clock.ticks());
  }

  std::mutex mutex_;
  std::deque<Span> pending_;
  std::map<c10::DeviceIndex, Anchor> last_;
};

}  // namespace pprof_run
