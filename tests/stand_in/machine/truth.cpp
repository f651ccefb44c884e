#include "truth.h"

#include <pthread.h>

#include <atomic>

#include "clock.h"
#include "knobs.h"
#include "mapped_file.h"

namespace stand_in {
namespace {

constexpr uint64_t kRingMilliseconds = 1 << 15;

struct TruthFile {
  std::atomic<uint64_t> counts[int(Count::size)];
  uint64_t last_launch;
  uint64_t endless_kernels;  // those that end too far ahead for the ring
  struct {
    uint64_t millisecond, kernels;
  } endings[kRingMilliseconds];
};

TruthFile* open_truth_file() {
  const std::string prefix = text_knob("STAND_IN_TRUTH");
  return map_file<TruthFile>(prefix.empty() ? "" : prefix + "." + std::to_string(getpid()));
}

TruthFile& truth_file() {
  static std::atomic<TruthFile*> file;
  [[maybe_unused]] static const int forgotten_on_fork =
      pthread_atfork(nullptr, nullptr, [] { file = nullptr; });
  if (!file) file = open_truth_file();  // two threads that race here map the same file
  return *file;
}

}  // namespace

void count(Count what) { truth_file().counts[int(what)].fetch_add(1, std::memory_order_relaxed); }

// Called under the machine's lock.
void count_kernel_ending_at(uint64_t end) {
  TruthFile& file = truth_file();
  file.last_launch = now();
  const uint64_t millisecond = end / kMillisecond;
  if (millisecond > file.last_launch / kMillisecond + kRingMilliseconds / 2) {
    file.endless_kernels++;
  } else {
    auto& ending = file.endings[millisecond % kRingMilliseconds];
    if (ending.millisecond != millisecond) ending = {millisecond, 0};
    ending.kernels++;
  }
  count(Count::kernels);
}

}  // namespace stand_in
