// Simulated work is scheduled on CLOCK_MONOTONIC, which every process and Python's time.monotonic_ns share.
#pragma once

#include <time.h>

#include <cstdint>

namespace stand_in {

constexpr uint64_t kMicrosecond = 1000, kMillisecond = 1000 * kMicrosecond, kSecond = 1000 * kMillisecond;

inline uint64_t read_clock(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

inline uint64_t now() { return read_clock(CLOCK_MONOTONIC); }

// As in CUDA, a signal does not end the wait.
inline void wait_until(uint64_t deadline) {
  constexpr uint64_t kOversleep = 150 * kMicrosecond;
  for (uint64_t time = now(); time < deadline; time = now()) {
    if (deadline - time < 2 * kOversleep) continue;
    const uint64_t wake = deadline - kOversleep;
    const timespec until{time_t(wake / kSecond), long(wake % kSecond)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
  }
}

}  // namespace stand_in
