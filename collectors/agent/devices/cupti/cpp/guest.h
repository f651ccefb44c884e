// The program's own torch.profiler. CUPTI serves one client, so Kineto gets a copy of each record that it asked for.
#pragma once

#include "api.h"
#include "buffers.h"

namespace pprof_run::cupti {

// The caller holds a lock.
class Guest {
 public:
  RequestBuffer request = nullptr;
  CompleteBuffer complete = nullptr;
  uint64_t kinds = 0;  // that it has enabled

  bool is_recording() const { return kinds != 0 || bytes_ != nullptr; }

  void copy(const Api& api, const Buffer& buffer) {
    if (buffer.guests_kinds == 0 || !is_recording()) return;
    // Peer copies come with the others.
    const uint64_t wanted = buffer.guests_kinds | (buffer.guests_kinds & bit(Activity::kCopy) ? bit(Activity::kPeerCopy) : 0);
    const bool is_whole = api.walk(buffer.bytes.get(), buffer.used, [&](const uint8_t* record, size_t size) {
      if (bit(kind_of(record)) & kKinds & ~wanted || (is_flush(record) && !buffer.was_forced)) return;
      if (used_ + size > size_) hand_back(), borrow();
      if (used_ + size > size_) return;
      std::memcpy(bytes_ + used_, record, size);
      used_ += size;
    });
    if (!is_whole) hand_back(), borrow();  // Kineto would read no further either
  }

  // Kineto flushes only while a buffer of its own is out.
  void borrow() {
    size_t most_records = 0;
    if (bytes_ == nullptr && request != nullptr) request(&bytes_, &size_, &most_records);
    if (bytes_ == nullptr) size_ = 0;
  }

  void hand_back() {
    if (bytes_ != nullptr) complete(nullptr, 0, std::exchange(bytes_, nullptr), size_, used_);
    size_ = used_ = 0;
  }

 private:
  uint8_t* bytes_ = nullptr;
  size_t size_ = 0, used_ = 0;
};

}  // namespace pprof_run::cupti
