// The recorder's time source: raw ticks, which the reader scales to nanoseconds.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <ctime>

namespace pprof_run {

struct ClockReading {
  uint64_t ticks;
  uint64_t run_ns;  // CLOCK_MONOTONIC since the run began
};

class Clock {
 public:
  void start(uint64_t origin_ns) {
    origin_ns_ = origin_ns;
    use_tsc_ = kernel_trusts_tsc();
    first_ = read_both();
  }

  uint64_t ticks() const {
#if defined(__x86_64__)
    if (use_tsc_) return __builtin_ia32_rdtsc();
#endif
    return monotonic_ns();
  }

  // Keeps the tightest of a few tries, since the thread may be preempted in one.
  ClockReading read_both() const {
    ClockReading best{};
    uint64_t best_width = UINT64_MAX;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const uint64_t before = ticks();
      const uint64_t ns = monotonic_ns();
      const uint64_t width = ticks() - before;
      if (width < best_width) {
        best_width = width;
        best = {before + width / 2, ns - origin_ns_};
      }
    }
    return best;
  }

  bool is_tsc() const { return use_tsc_; }

  ClockReading first() const { return first_; }

  static uint64_t monotonic_ns() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
  }

 private:
  // The kernel picks the TSC only when it is steady and agrees across cores.
  static bool kernel_trusts_tsc() {
    FILE* file = std::fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
    if (file == nullptr) return false;
    char name[8] = {};
    const bool trusted = std::fgets(name, sizeof name, file) && std::strcmp(name, "tsc\n") == 0;
    std::fclose(file);
    return trusted;
  }

  uint64_t origin_ns_ = 0;
  bool use_tsc_ = false;
  ClockReading first_{};
};

}  // namespace pprof_run
