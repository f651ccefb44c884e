// The bytes of a spool's binary files. docs/formats.md describes them; readers/chunks.py reads them.
#pragma once

#include <cstdint>

#include "clock.h"

namespace pprof_run {

enum Tag : uint32_t {
  kFirstScope = 1,  // plus at::RecordScope
  kLateEnd = 64,
  kText = 65,
  kClock = 66,
  kSiteBegin = 67,
  kSiteEnd = 68,
  kSpanLaunch = 69,
  kSpanStart = 70,
  kSpanEnd = 71,
  kForward = 72,
  kBackward = 73,
  kDebugHandle = 74,
  kShapes = 75,
  kStack = 76,
  kReportStart = 77,
  kReportEnd = 78,
  kReportHandle = 79,
  kMemoryTime = 80,
  kMemoryAddress = 81,
  kMemoryBytes = 82,
  kMemoryAllocated = 83,
  kMemoryReserved = 84,
  kParameterTime = 85,
  kParameterAddress = 86,
  kStepEnd = 87,
  kStepStart = 88,
  kCollectionEnd = 89,
  kCollectionStart = 90,
  kClosed = 91,
};

constexpr uint32_t kTagShift = 24;
constexpr uint32_t kOperandMask = (1u << kTagShift) - 1;
constexpr uint32_t kStillOpen = UINT32_MAX;

constexpr int kOverLimit = -1;

constexpr size_t kLargestChunkBytes = 1 << 20;
constexpr int kSpares = 4;  // blank chunks of that size, which pprof-run's own process keeps ready

struct Record {
  uint64_t ticks;
  uint32_t value;
  uint32_t head;  // tag and operand; written last, so zero means "nothing here yet"
};

struct ChunkHeader {
  uint32_t tid;
  uint32_t pthread_id;  // the low bits of pthread_self(), which Kineto may use as the thread's id
  char thread_name[56];
};

struct Status {
  ClockReading first_reading;
  int64_t error;  // the errno that stopped the recording, or kOverLimit
  uint64_t threads_sharing;  // that took over an ended thread's stream
};

static_assert(sizeof(Record) == 16 && sizeof(ChunkHeader) == 64 && sizeof(Status) == 32);

}  // namespace pprof_run
