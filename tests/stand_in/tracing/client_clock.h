// The clock that records are stamped with: CLOCK_REALTIME, or the one that a client registered last.
#pragma once

#include <cupti.h>

namespace stand_in {

void set_client_clock(CUpti_TimestampCallbackFunc clock);  // null for the default
uint64_t client_now();

// Turns device times into stamps of the clock that is in force now, which may not be the one at their launch.
class Interpolation {
 public:
  struct Reading {
    uint64_t device, client;
  };

  Interpolation();
  uint64_t operator()(uint64_t device_time) const;

 private:
  Reading latest_;
  double rate_ = 1;
};

}  // namespace stand_in
