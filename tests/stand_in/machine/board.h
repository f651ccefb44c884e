// The file in which each process posts its load on the devices, for NVML to read from any other process.
#pragma once

#include <signal.h>

#include <atomic>

#include "hardware.h"
#include "knobs.h"
#include "mapped_file.h"

namespace stand_in {

struct Load {
  std::atomic<uint64_t> memory_bytes;
  std::atomic<uint64_t> busy_ns;  // includes work that is scheduled but not yet done
  std::atomic<uint64_t> busy_until;
};

struct Board {
  static constexpr int kSeats = 128;

  struct Seat {
    std::atomic<int> pid;
    Load loads[kDeviceCount];

    bool taken() const { return pid && kill(pid, 0) == 0; }
  } seats[kSeats];

  static Board& shared() {
    static Board* board = map_file<Board>(text_knob("STAND_IN_BOARD"));
    return *board;
  }

  // Unused seats go first, so that NVML still sees the last work of a process that has just ended.
  Seat& take_seat() {
    for (const bool reuse : {false, true}) {
      for (Seat& seat : seats) {
        int previous = seat.pid;
        if ((reuse ? seat.taken() : previous) || !seat.pid.compare_exchange_strong(previous, getpid()))
          continue;
        for (Load& load : seat.loads) load.memory_bytes = load.busy_ns = load.busy_until = 0;
        return seat;
      }
    }
    return *new Seat{};
  }
};

}  // namespace stand_in
