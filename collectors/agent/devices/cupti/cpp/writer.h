// Turns CUPTI's records into a stream of the spool, and tells whether they can be trusted. For one thread.
#pragma once

#include <c10/util/ApproximateClock.h>

#include <unordered_set>

#include "state.h"
#include "api.h"
#include "buffers.h"

namespace pprof_run::cupti {

// CUPTI has one clock, and Kineto needs it to be this one.
inline uint64_t stamp() { return c10::getApproximateTime(); }

// Stamps as the recorder's ticks. On most machines both are the TSC.
class Stamps {
 public:
  explicit Stamps(const Clock& clock) : clock_(clock), first_(read()), older_(first_), latest_(first_) {}

  void refresh() {
    if (latest_.ns - older_.ns > kBaselineNs) first_ = std::exchange(older_, latest_);
    latest_ = read();
  }

  uint64_t to_ticks(uint64_t stamp) const {
#if defined(C10_RDTSC)
    if (clock_.is_tsc()) return stamp;
#endif
    const double rate = static_cast<double>(latest_.ticks - first_.ticks) / (latest_.stamp - first_.stamp + 1);
    return latest_.ticks + static_cast<int64_t>(static_cast<int64_t>(stamp - latest_.stamp) * rate);
  }

  double ns_per_stamp() const { return static_cast<double>(latest_.ns - first_.ns) / (latest_.stamp - first_.stamp + 1); }

  // The device's clock is fitted to the host's, so there is some slack.
  bool is_sane(uint64_t start, uint64_t end) const {
    return start <= end && start + kSlack >= began_ && end <= latest_.stamp + kSlack;
  }

 private:
  static constexpr uint64_t kBaselineNs = 2'000'000'000, kSlack = 4'000'000'000;

  struct Reading {
    uint64_t stamp, ticks, ns;
  };

  Reading read() const {
    Reading best{};
    for (uint64_t attempt = 0, narrowest = UINT64_MAX; attempt < 4; ++attempt) {
      const uint64_t before = stamp(), ticks = clock_.ticks(), width = stamp() - before;
      if (width < narrowest) narrowest = width, best = {before + width / 2, ticks, 0};
    }
    best.ns = clock_.read_both().run_ns;
    return best;
  }

  const Clock& clock_;
  const uint64_t began_ = stamp();
  Reading first_, older_, latest_;
};

// A version that moved a field would give kernels absurd times, or no launch.
class Probation {
 public:
  void saw_call(uint32_t correlation) {
    if (!is_over_ && calls_.size() < kMostCalls) calls_.insert(correlation);
  }
  void saw_kernel(uint32_t correlation, bool is_sane) {
    if (is_over_ || kernels_.size() >= kKernels) return;
    kernels_.push_back(correlation);
    absurd_ += !is_sane;
  }

  // What is wrong, or nothing. A launch may come after its kernel, so it has a few rounds to.
  const char* judge(bool is_last_round) {
    if (is_over_ || kernels_.empty()) return nullptr;
    const size_t orphans = std::ranges::count_if(kernels_, [&](uint32_t each) { return !calls_.contains(each); });
    const bool are_absurd = 2 * absurd_ > kernels_.size();
    const bool are_orphans = 2 * orphans > kernels_.size() && calls_.size() < kMostCalls;
    if (are_orphans && !are_absurd && !is_last_round && ++rounds_ < 3) return nullptr;
    is_over_ = true;
    calls_ = {};
    return are_absurd ? "its first kernels had impossible times" : are_orphans ? "its first kernels matched no launch" : nullptr;
  }

 private:
  static constexpr size_t kKernels = 64, kMostCalls = 100'000;

  std::unordered_set<uint32_t> calls_;
  std::vector<uint32_t> kernels_;
  size_t absurd_ = 0, rounds_ = 0;
  bool is_over_ = false;
};

class Writer {
 public:
  Writer(Spool& spool, const Api& api, const Calls& runtime, const Calls& driver, Stamps stamps)
      : stamps(stamps), stream_(spool), api_(api), runtime_(runtime), driver_(driver) {}

  // Returns the stretch of the device's time that the buffer covers, in nanoseconds, or 0.
  double write(const Buffer& buffer) {
    uint64_t first = UINT64_MAX, last = 0;
    uint32_t unfinished = 0, unsound = 0;
    const bool is_whole = api_.walk(buffer.bytes.get(), buffer.used, [&](const uint8_t* record, size_t) {
      const Activity kind = kind_of(record);
      if (!(bit(kind) & kKinds) || is_flush(record)) return;
      has_seen_records = true;
      const Fields at = fields_of(kind);
      const auto start = field<uint64_t>(record, at.start), end = at.start ? field<uint64_t>(record, at.start + 8) : 0;
      const bool is_work = at.graph != 0, is_sane = at.start == 0 || (end != 0 && stamps.is_sane(start, end));
      if (end == 0 && !is_sane && (buffer.was_forced || !is_work)) return void(unfinished += is_work);
      if (kind == Activity::kKernel) probation.saw_kernel(field(record, at.correlation), is_sane);
      if (!is_sane) {
        ++unsound;
      } else if (is_call(kind)) {
        write_call(record, kind, at, start, end);
      } else {
        write_activity(record, kind, at, start, end);
        if (is_work) first = std::min(first, start), last = std::max(last, end);
      }
    });
    (buffer.was_forced ? unfinished : unsound) += !is_whole;
    note_loss(Loss::kUnfinished, unfinished);
    note_loss(Loss::kUnsound, unsound);
    return last > first ? (last - first) * stamps.ns_per_stamp() : 0;
  }

  void note_loss(Loss cause, uint64_t count) {
    if (count != 0) stream_.note(kLost, count, static_cast<uint32_t>(cause), 0u);
    was_whole &= count == 0 || cause != Loss::kDropped;
  }

  void note_watermark(uint64_t ticks) { stream_.note(kWatermark, ticks, 0, 0u); }

  Stamps stamps;
  Probation probation;
  bool has_seen_records = false, was_whole = true;
  uint64_t own_calls = 0;  // that this thread made, and CUPTI reported

 private:
  void write_call(const uint8_t* record, Activity kind, const Fields& at, uint64_t start, uint64_t end) {
    const uint32_t thread = field(record, kThread), correlation = field(record, at.correlation);
    const char* name = (kind == Activity::kRuntimeCall ? runtime_ : driver_).name_of(field(record, at.variant));
    own_calls += thread == own_thread_;
    if (name == nullptr || thread == own_thread_) return;
    probation.saw_call(correlation);
    stream_.note(kCall, stamps.to_ticks(start), correlation, name);
    stream_.note(kCall + 1, stamps.to_ticks(end), thread, static_cast<uint32_t>(kind));
  }

  void write_activity(const uint8_t* record, Activity kind, const Fields& at, uint64_t start, uint64_t end) {
    uint64_t amount = field<uint64_t>(record, at.bytes) | field(record, at.event), block = 0;
    uint32_t shared_bytes = 0;
    const char* name = nullptr;
    if (kind == Activity::kKernel) {
      const auto packed = [&](int offset) {
        return field(record, offset) | uint64_t{field(record, offset + 4)} << 32 | uint64_t{field(record, offset + 8)} << 48;
      };
      amount = packed(kGrid), block = packed(kBlock), name = field<const char*>(record, kName);
      shared_bytes = field(record, kSharedMemory) + field(record, kSharedMemory + 4);
    }
    const uint32_t device = at.device != 0 ? field(record, at.device) + 1 : 0;
    stream_.note(kActivity, at.start ? stamps.to_ticks(start) : 0, field(record, at.correlation), name ? name : "");
    stream_.note(kActivity + 1, at.start ? stamps.to_ticks(end) : 0, field(record, at.stream), static_cast<uint32_t>(kind));
    stream_.note(kActivity + 2, amount, field(record, at.context), device & kOperandMask);
    stream_.note(kActivity + 3, block, field(record, at.variant), shared_bytes & kOperandMask);
    stream_.note(kActivity + 4, field<uint64_t>(record, at.graph_node), field(record, at.graph), 0u);
  }

  Stream stream_;
  const Api& api_;
  const Calls &runtime_, &driver_;
  const uint32_t own_thread_ = static_cast<uint32_t>(pthread_self());
};

}  // namespace pprof_run::cupti
