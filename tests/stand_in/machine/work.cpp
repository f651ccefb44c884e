// Puts kernels, copies and memsets on a stream's timeline.
#include <algorithm>
#include <cstring>

#include "../tracing/records.h"
#include "machine.h"
#include "truth.h"

namespace stand_in {
namespace {

constexpr uint64_t kLaunchLatency = 3 * kMicrosecond, kGapBetweenWork = kMicrosecond;
constexpr uint64_t kForever = 365 * 24 * 3600 * kSecond;
constexpr uint64_t kBusBytesPerNanosecond = 25, kDeviceBytesPerNanosecond = 1000;
constexpr size_t kQueueDepth = 1024;

// A launch blocks once its stream is this far behind, as in CUDA. That also bounds the unfinished records.
void wait_for_room(Stream& stream) {
  std::unique_lock lock(machine_lock);
  auto& ends = stream.queued_ends;
  const uint64_t time = now();
  while (!ends.empty() && ends.front() <= time) ends.pop_front();
  if (ends.size() < kQueueDepth) return;
  const uint64_t room_at = ends.front();
  lock.unlock();
  report_overhead(CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL, room_at - time);
}

void take_room(Stream& stream) {
  std::lock_guard lock(machine_lock);
  stream.queued_ends.push_back(stream.busy_until);
}

Placement schedule(Stream& stream, uint64_t duration, GraphNode node, Count what) {
  std::lock_guard lock(machine_lock);
  Context& context = *stream.context;
  const uint64_t start = std::max(stream.busy_until + kGapBetweenWork, now() + kLaunchLatency);
  const uint64_t end = stream.busy_until = start + duration;
  if (end > context.busy_until) {
    context.load.busy_ns += end - std::max(start, context.busy_until);
    context.load.busy_until = context.busy_until = end;
  }
  what == Count::kernels ? count_kernel_ending_at(end) : count(what);
  return {stream, start, end, node};
}

void run(const Kernel& kernel, Stream& stream, GraphNode node) {
  if (!kernel.function->loaded_on[stream.context->device].exchange(true)) {
    report_overhead(CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING, 30 * kMicrosecond);
  }
  report_kernel(kernel, schedule(stream, kernel.duration, node, Count::kernels));
}

// The bytes move at once. No kernel writes anything, so only the order of the calls matters.
void run(const Copy& copy, Stream& stream, GraphNode node) {
  memmove(copy.target, copy.source, copy.bytes);
  const Allocation from = allocation_of(copy.source), to = allocation_of(copy.target);
  const bool within_device =
      from.kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE && to.kind == from.kind && to.context == from.context;
  const uint64_t speed = within_device ? kDeviceBytesPerNanosecond : kBusBytesPerNanosecond;
  const Placement placement = schedule(stream, kMicrosecond + copy.bytes / speed, node, Count::copies);
  report_copy(copy, from, to, placement);
  const bool blocks = !copy.asynchronous || to.kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  if (blocks && !node.graph) wait_until(placement.end + kMicrosecond);
}

void run(const Memset& fill, Stream& stream, GraphNode node) {
  memset(fill.target, fill.value, fill.bytes);
  report_memset(
      fill, schedule(stream, kMicrosecond + fill.bytes / kDeviceBytesPerNanosecond, node, Count::memsets));
}

void run_work(const Work& work, Stream& stream, GraphNode node) {
  std::visit([&](const auto& piece) { run(piece, stream, node); }, work);
}

void pay_for_launch() {
  static const uint64_t cost = number_knob("STAND_IN_LAUNCH_NS", 3000);
  wait_until(now() + cost);
}

// torch.cuda._sleep's kernel takes a count of cycles, of a clock at 2 GHz.
uint64_t duration_of(const Function& function, void** arguments) {
  static const uint64_t usual = std::max<uint64_t>(number_knob("STAND_IN_KERNEL_NS", 2000), 1);
  if (!arguments || !strstr(function.name, "spin_kernel")) return usual;
  return std::clamp<int64_t>(*static_cast<int64_t*>(arguments[0]) / 2, 1, kForever);
}

}  // namespace

void launch(Function& function, dim3 grid, dim3 block, size_t shared_bytes, void** arguments,
            Stream& stream) {
  submit(Kernel{&function, grid, block, shared_bytes, duration_of(function, arguments)}, stream);
}

void submit(const Work& work, Stream& stream) {
  if (captured(work, stream)) return;
  pay_for_launch();
  wait_for_room(stream);
  run_work(work, stream, {});
  take_room(stream);
}

void launch_graph(const Graph& graph, Stream& stream) {
  forbid_during_capture(stream);
  pay_for_launch();
  wait_for_room(stream);
  count(Count::graph_launches);
  uint32_t index = 0;
  for (const Work& work : graph.nodes) run_work(work, stream, {graph.id, index++});
  take_room(stream);
}

}  // namespace stand_in
