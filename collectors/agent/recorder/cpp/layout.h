// The structures in a spool's binary files. The build writes the numbers of records.py and layout.py to numbers.h.
#pragma once

#include <cstdint>

#include "clock.h"
#include "numbers.h"

namespace pprof_run {

struct Record {
  uint64_t ticks;
  uint32_t value;
  uint32_t head;  // tag and operand; written last, so zero means "nothing here yet"
};

struct ChunkHeader {
  uint32_t tid;
  uint32_t pthread_id;  // the low bits of pthread_self(), which Kineto may use as the thread's id
  char thread_name[kThreadNameBytes];
};

struct Status {
  ClockReading first_reading;
  int64_t error;  // the errno that stopped the recording, or kOverLimit
  uint64_t threads_sharing;  // that took over an ended thread's stream
  uint64_t chunks;  // made so far, which shows the loss of a stream's last ones
};

static_assert(sizeof(Record) == 16 && sizeof(ChunkHeader) == 64 && sizeof(Status) == 40);

}  // namespace pprof_run
