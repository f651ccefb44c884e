// The buffers that CUPTI fills. It keeps one back until all the work in it has finished.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

namespace pprof_run::cupti {

struct Buffer {
  std::unique_ptr<uint8_t[]> bytes;
  size_t size = 0, used = 0;
  uint64_t lent_at = 0;  // in ticks. Nothing in it ended earlier
  uint64_t guests_kinds = 0;  // that the guest wanted at any time since
  bool was_forced = false;
};

// The caller holds a lock.
class Buffers {
 public:
  // It never declines, which crashes CUPTI before 12.9. The device's queues bound how many are out.
  Buffer& lend(uint64_t now) {
    Buffer buffer{std::make_unique_for_overwrite<uint8_t[]>(size_), size_, 0, now};
    uint8_t* const address = buffer.bytes.get();
    return lent[address] = std::move(buffer);
  }

  // nullptr if it is another client's.
  Buffer* take_back(uint8_t* address, size_t used) {
    auto found = lent.extract(address);
    if (!found) return nullptr;
    found.mapped().used = std::min(used, found.mapped().size);
    filled_bytes_ += found.mapped().size;
    return &filled_.emplace_back(std::move(found.mapped()));
  }

  // As when the disk stalls.
  bool are_too_many_filled() const { return filled_bytes_ > kMostFilledBytes; }

  std::vector<Buffer> take_filled() {
    filled_bytes_ = 0;
    return std::exchange(filled_, {});
  }

  // All that ended before this time has come back.
  uint64_t whole_until(uint64_t flushed_at) const {
    for (const auto& [address, buffer] : lent) flushed_at = std::min(flushed_at, buffer.lent_at);
    return flushed_at;
  }

  // A death loses the buffers that are out, so one should hold only a moment of the device's time.
  void fit_size(size_t used, double device_ns) {
    const double fitting = used * kDeviceNsInABuffer / std::max(device_ns, 1.0);
    size_ = static_cast<size_t>(std::clamp<double>(fitting, kSmallestBytes, std::min(2 * size_, kLargestBytes))) & ~size_t{7};
  }

  std::unordered_map<uint8_t*, Buffer> lent;

 private:
  static constexpr size_t kSmallestBytes = 2 << 10, kLargestBytes = 96 << 10, kMostFilledBytes = 256 << 20;
  static constexpr double kDeviceNsInABuffer = 40e6;

  std::vector<Buffer> filled_;
  size_t size_ = 2 * kSmallestBytes, filled_bytes_ = 0;
};

}  // namespace pprof_run::cupti
