// Records that add to the event just begun: its inputs, its stack, its place in autograd, its debug handle.
#pragma once

#include <ATen/record_function.h>

#include "python_stack.h"
#include "shapes.h"
#include "state.h"

namespace pprof_run {

[[gnu::noinline]] inline void attach_numbers(Stream& stream, const at::RecordFunction& function) {
  if (function.seqNr() >= 0) {
    const bool is_backward = function.forwardThreadId() != 0;
    const uint64_t thread = is_backward ? function.forwardThreadId() : function.threadId();
    stream.note(is_backward ? kBackward : kForward, function.seqNr(), static_cast<uint32_t>(thread), 0u);
  }
  if (function.debugHandle() != -1) stream.note(kDebugHandle, function.debugHandle(), 0, 0u);
}

[[gnu::noinline]] inline void attach_shapes(Stream& stream, const at::RecordFunction& function) {
  const auto inputs = function.inputs();
  if (inputs.empty()) return;
  try {
    stream.note(kShapes, 0, 0, stream.id_of_key(fingerprint(inputs), [&] { return describe(inputs); }));
  } catch (const std::exception&) {
    stream.note(kShapes, 0, 0, "\"Input Dims\":null");  // a kind of tensor that will not say
  }
}

// Without --stacks, findings get their lines from a few: after a long gap, at a loader or a compilation, and
// at one outermost op in many. Only outermost ones, since a new stack takes the GIL and an op may hold a lock.
inline bool is_worth_a_stack(Thread& thread, const at::RecordFunction& function, uint64_t now) {
  constexpr uint64_t kLongGapTicks = 1 << 19;
  constexpr uint8_t kSampleEvery = 251;
  if (thread.open_locals != 0) return false;
  if (function.scope() == at::RecordScope::USER_SCOPE) [[unlikely]] {
    const std::string_view name(function.name());
    return name.starts_with("enumerate(") || name == "dynamo" || name.starts_with("_compile.");
  }
  if (--thread.until_sample != 0 && now - thread.last_end < kLongGapTicks) [[likely]] return false;
  thread.until_sample = kSampleEvery;
  return true;
}

[[gnu::noinline]] inline const PythonStack& stack_of(Thread& thread) {
  if (!thread.stacks) thread.stacks = std::make_shared<PythonStacks>();
  return thread.stacks->own();
}

[[gnu::noinline]] inline void attach_stack(Stream& stream, const PythonStack& stack) {
  if (stack.frames->empty()) return;
  // An interned text keeps its address for as long as its generation lasts.
  const auto id_of = [&](const std::string* text) {
    uint64_t key = stack.generation;
    mix(key, reinterpret_cast<uintptr_t>(text));
    return stream.id_of_key(key, [&] { return *text; });
  };
  const uint32_t modules = id_of(stack.modules);
  stream.note(kStack, 0, modules, id_of(stack.frames));
}

}  // namespace pprof_run
