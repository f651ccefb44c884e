// Stream capture, and the calls that CUDA forbids while one is under way.
#include <list>

#include "machine.h"
#include "truth.h"

namespace stand_in {
namespace {

thread_local cudaStreamCaptureMode thread_capture_mode = cudaStreamCaptureModeGlobal;

std::list<Capture>& captures() {
  static auto* under_way = new std::list<Capture>;
  return *under_way;
}

template <class Conflicts>
void invalidate_captures(Conflicts conflicts, cudaError_t code = cudaErrorStreamCaptureUnsupported) {
  std::lock_guard lock(machine_lock);
  bool any = false;
  for (Capture& capture : captures()) {
    if (!conflicts(capture)) continue;
    if (!capture.invalidated) count(Count::invalidated_captures);
    any = capture.invalidated = true;
  }
  if (any) throw Failure{code};
}

Capture* valid_capture_of(const Stream& stream) {
  if (stream.capture && stream.capture->invalidated) throw Failure{cudaErrorStreamCaptureInvalidated};
  return stream.capture;
}

}  // namespace

Graph* new_graph() {
  static std::atomic<uint32_t> last_id;
  return new Graph{++last_id};
}

void begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  static uint64_t last_id;
  std::lock_guard lock(machine_lock);
  if (&stream == &stream.context->default_stream) throw Failure{cudaErrorStreamCaptureUnsupported};
  if (stream.capture) throw Failure{cudaErrorIllegalState};
  stream.capture = &captures().emplace_back(Capture{++last_id, new_graph(), mode, gettid(), {&stream}});
}

Graph* end_capture(Stream& stream) {
  std::lock_guard lock(machine_lock);
  if (!stream.capture) throw Failure{cudaErrorIllegalState};
  const Capture ended = *stream.capture;
  if (ended.streams.front() != &stream) throw Failure{cudaErrorStreamCaptureUnmatched};
  for (Stream* member : ended.streams) member->capture = nullptr;
  captures().remove_if([&](const Capture& capture) { return capture.id == ended.id; });
  if (!ended.invalidated) return ended.graph;
  delete ended.graph;
  throw Failure{cudaErrorStreamCaptureInvalidated};
}

cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode) {
  std::swap(mode, thread_capture_mode);
  return mode;
}

bool captured(const Work& work, Stream& stream) {
  std::lock_guard lock(machine_lock);
  Capture* capture = valid_capture_of(stream);
  if (capture) capture->graph->nodes.push_back(work);
  return capture;
}

bool captured_record(Event& event, Stream& stream) {
  std::lock_guard lock(machine_lock);
  const Capture* capture = valid_capture_of(stream);
  event.capture_id = capture ? capture->id : 0;
  return capture;
}

// A stream that waits for a captured event joins that capture.
bool captured_wait(Stream& stream, const Event& event) {
  std::lock_guard lock(machine_lock);
  if (valid_capture_of(stream)) return true;
  for (Capture& capture : captures()) {
    if (capture.id != event.capture_id) continue;
    capture.streams.push_back(&stream);
    stream.capture = &capture;
  }
  return stream.capture;
}

// For a "potentially unsafe" call, by the rules under cudaThreadExchangeStreamCaptureMode.
void forbid_during_capture() {
  if (thread_capture_mode == cudaStreamCaptureModeRelaxed) return;
  invalidate_captures([](const Capture& capture) {
    if (capture.thread == gettid()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && thread_capture_mode == cudaStreamCaptureModeGlobal;
  });
}

// No mode allows a wait on a capturing stream, or on the device that holds one.
void forbid_during_capture(const Context& context) {
  invalidate_captures([&](const Capture& capture) { return capture.streams.front()->context == &context; });
}

void forbid_during_capture(const Stream& stream) {
  invalidate_captures([&](const Capture& capture) { return &capture == stream.capture; });
}

void forbid_during_capture(const Event& event) {
  invalidate_captures([&](const Capture& capture) { return capture.id == event.capture_id; },
                      cudaErrorCapturedEvent);
}

}  // namespace stand_in
