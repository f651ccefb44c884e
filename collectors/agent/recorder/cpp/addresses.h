// Finds a name's number by its address, which spares reading it. Only for names that are never freed.
#pragma once

#include <array>
#include <cstdint>

namespace pprof_run {

class Addresses {
 public:
  static constexpr uint32_t kUnknown = UINT32_MAX;

  uint32_t id_of(const char* name) const {
    const uint64_t entry = entries_[slot_of(name)];
    return entry == 0 ? kUnknown : entry & kIdMask;
  }

  bool has_room_for(const char* name, uint32_t id) const {
    return count_ < kSlots * 3 / 4 && id <= kIdMask && reinterpret_cast<uint64_t>(name) >> (64 - kIdBits) == 0;
  }

  void add(const char* name, uint32_t id) {
    entries_[slot_of(name)] = reinterpret_cast<uint64_t>(name) << kIdBits | id;
    ++count_;
  }

 private:
  // One page. An op's own work evicts ours, so the cost of an event is the number of pages that it touches.
  static constexpr int kSlotBits = 9, kIdBits = 16;
  static constexpr size_t kSlots = 1 << kSlotBits;
  static constexpr uint64_t kIdMask = (1 << kIdBits) - 1;

  // Where it is, or else where it would go.
  size_t slot_of(const char* name) const {
    const auto address = reinterpret_cast<uint64_t>(name);
    size_t slot = address * 0x9E3779B97F4A7C15u >> (64 - kSlotBits);
    while (entries_[slot] != 0 && entries_[slot] >> kIdBits != address) slot = (slot + 1) % kSlots;
    return slot;
  }

  size_t count_ = 0;
  std::array<uint64_t, kSlots> entries_{};
};

}  // namespace pprof_run
