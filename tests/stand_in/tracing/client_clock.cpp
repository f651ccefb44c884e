#include "client_clock.h"

#include <atomic>

#include "../machine/clock.h"

namespace stand_in {
namespace {

struct RegisteredClock {
  CUpti_TimestampCallbackFunc read;
  Interpolation::Reading first;
};

std::atomic<const RegisteredClock*> registered_clock;

uint64_t realtime() { return read_clock(CLOCK_REALTIME); }

// The tightest of several tries, as this thread may be pre-empted between the two clocks.
Interpolation::Reading read_both(CUpti_TimestampCallbackFunc read) {
  Interpolation::Reading best{};
  uint64_t tightest = UINT64_MAX;
  for (int attempt = 0; attempt < 8; attempt++) {
    const uint64_t before = now(), client = read(), spread = now() - before;
    if (spread >= tightest) continue;
    tightest = spread;
    best = {before + spread / 2, client};
  }
  return best;
}

}  // namespace

// A replaced clock is never freed, as another thread may be reading it.
void set_client_clock(CUpti_TimestampCallbackFunc clock) {
  const RegisteredClock* current = registered_clock;
  if (current && current->read == clock) return;
  registered_clock = clock ? new RegisteredClock{clock, read_both(clock)} : nullptr;
}

uint64_t client_now() {
  const RegisteredClock* clock = registered_clock;
  return clock ? clock->read() : realtime();
}

Interpolation::Interpolation() {
  const RegisteredClock* clock = registered_clock;
  if (!clock) {
    latest_ = read_both(realtime);
    return;
  }
  wait_until(clock->first.device + 2 * kMillisecond);  // closer readings would give a poor rate
  latest_ = read_both(clock->read);
  rate_ = double(latest_.client - clock->first.client) / double(latest_.device - clock->first.device);
}

uint64_t Interpolation::operator()(uint64_t device_time) const {
  return latest_.client + int64_t(double(int64_t(device_time - latest_.device)) * rate_);
}

}  // namespace stand_in
