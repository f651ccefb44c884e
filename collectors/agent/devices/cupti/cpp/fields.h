// Where CUPTI's records keep what we read, so that the build needs none of NVIDIA's headers.
// The structures grow with each release, and these fields stay. tests/gpu checks them against the headers.
#pragma once

#include <cstdint>
#include <cstring>

#include "numbers.h"

namespace pprof_run::cupti {

// 12.1 to 12.9, then 13.0 to 13.5. Before its first update, 13.0 could crash in a flush.
constexpr bool is_checked(uint32_t version) {
  return (version >= 18 && version <= 28) || (version >= 130001 && version < 130600);
}

// Byte offsets. The kind is at 0, which here means that a record has no such field.
struct Fields {
  int start = 0;  // the end follows
  int correlation = 0, device = 0, context = 0, stream = 0;
  int bytes = 0, event = 0, graph_node = 0, graph = 0;
  int variant = 4;  // 32 bits that tell sorts of one kind apart
};

constexpr int kThread = 28;  // of a call
constexpr int kGrid = 52, kBlock = 64, kSharedMemory = 76, kName = 104;  // of a kernel

constexpr Fields fields_of(Activity kind) {
  switch (kind) {
    case Activity::kDriverCall:
    case Activity::kRuntimeCall:
      return {.start = 8, .correlation = 32};
    case Activity::kKernel:
      return {.start = 16, .correlation = 92, .device = 40, .context = 44, .stream = 48, .graph_node = 144, .graph = 156};
    case Activity::kCopy:
    case Activity::kMemset:
      return {.start = 16, .correlation = 44, .device = 32, .context = 36, .stream = 40, .bytes = 8,
              .graph_node = 64, .graph = 72, .variant = kind == Activity::kCopy ? 4 : 48};
    case Activity::kPeerCopy:
      return {.start = 16, .correlation = 60, .device = 32, .context = 36, .stream = 40, .bytes = 8,
              .graph_node = 72, .graph = 80};
    case Activity::kSync:
      return {.start = 8, .correlation = 24, .context = 28, .stream = 32, .event = 36};
    case Activity::kEventRecord:
      return {.correlation = 4, .context = 8, .stream = 12, .event = 16};
    case Activity::kContext:
      return {.device = 8, .context = 4};
    case Activity::kOverhead:
      return {.start = 24};
  }
  return {};
}

template <typename Value = uint32_t>
Value field(const uint8_t* record, int offset) {
  Value value{};
  if (offset != 0) std::memcpy(&value, record + offset, sizeof value);
  return value;
}

inline Activity kind_of(const uint8_t* record) { return *reinterpret_cast<const Activity*>(record); }

constexpr bool is_call(Activity kind) { return kind == Activity::kRuntimeCall || kind == Activity::kDriverCall; }

// Ours are on a thread of our own, and cost no op anything.
inline bool is_flush(const uint8_t* record) { return kind_of(record) == Activity::kOverhead && field(record, 4) == 1 << 16; }

// A set of kinds. Those that CUPTI may add above 63 are none of ours.
constexpr uint64_t bit(Activity kind) {
  return static_cast<uint32_t>(kind) < 64 ? uint64_t{1} << static_cast<uint32_t>(kind) : 0;
}

constexpr uint64_t kNeededKinds = bit(Activity::kKernel) | bit(Activity::kCopy) | bit(Activity::kMemset) |
                                  bit(Activity::kRuntimeCall) | bit(Activity::kDriverCall) | bit(Activity::kSync);
constexpr uint64_t kKinds = kNeededKinds | bit(Activity::kPeerCopy) | bit(Activity::kEventRecord) |
                            bit(Activity::kContext) | bit(Activity::kOverhead);

// 12.8 and 12.9 time each recorded event on the device, which can make streams wait for each other, and have no
// switch for that. In 12.8, sync records bring events' records with them.
constexpr uint64_t harmless_kinds(uint32_t version) {
  const bool times_events = version >= 26 && version <= 28;
  return kKinds & ~(times_events ? bit(Activity::kEventRecord) : 0) & ~(version == 26 ? bit(Activity::kSync) : 0);
}

}  // namespace pprof_run::cupti
