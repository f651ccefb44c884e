// What the two simulated devices are, in NVML's order.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

namespace stand_in {

struct Hardware {
  uint8_t uuid[16];
  int pci_bus;
  uint64_t memory_bytes;
  unsigned idle_milliwatts, limit_milliwatts, sm_mhz, memory_mhz, idle_celsius;

  std::string uuid_text() const {
    std::string text = "GPU";
    for (int i = 0; i < 16; i++) {
      char digits[4];
      snprintf(digits, sizeof digits, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
               uuid[i]);
      text += digits;
    }
    return text;
  }
};

constexpr int kDeviceCount = 2;
constexpr const char* kDeviceName = "Stand-in H100";
constexpr uint64_t kContextBytes = 512ull << 20;

// Every figure differs between the two, so that a test can tell which one was read.
constexpr Hardware kHardware[kDeviceCount] = {
    {{0xa0, 0xa0, 0xa0, 0xa0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
     0x18,
     80ull << 30,
     70000,
     700000,
     1980,
     2619,
     30},
    {{0xb1, 0xb1, 0xb1, 0xb1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
     0x2a,
     94ull << 30,
     60000,
     400000,
     1785,
     2400,
     40},
};

}  // namespace stand_in
