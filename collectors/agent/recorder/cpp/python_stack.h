// The Python stack of the running thread, and the modules that it is calling.
//
// A stack is recognised by the addresses in its frames, which takes no GIL: a thread's frames stand still
// while it is inside an op. Only a new stack is resolved, under the GIL, through Python's public C API.
// No Python code runs here, since a pending Ctrl-C would be raised in it and lost.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "module_path.h"
#include "names.h"
#include "python_api.h"

namespace pprof_run {

// Byte offsets into the interpreter's own structures, which the agent has checked. See frame_layout.py.
struct FrameLayout {
  int32_t in_thread = -1;  // -1 if this Python's are unknown
  int32_t in_c_frame = -1;  // -1 if the thread points straight at its frame
  int32_t previous = 0;
  int32_t code = 0;
  int32_t instruction = 0;
  int32_t first_local = 0;
};

struct Interpreter {
  FrameLayout frames;
  const void* module_call = nullptr;  // the code of `nn.Module.__call__`, if modules are wanted
  std::atomic<bool> is_ending{false};
};
inline constinit Interpreter interpreter;

struct PythonStack {
  const std::string* frames;  // `path:line<TAB>function` lines, innermost first
  const std::string* modules;
  uint64_t generation;
};

class PythonStacks {
 public:
  const PythonStack& own() {
    void* thread = interpreter.is_ending ? nullptr : PyGILState_GetThisThreadState();
    if (thread == nullptr) return none_;
    const bool recognisable = interpreter.frames.in_thread >= 0;
    const uint64_t key = recognisable ? fingerprint(thread) : 0;
    if (recognisable) {
      if (key == 0) return none_;
      if (const auto found = known_.find(key); found != known_.end()) return found->second;
    }
    // Resolving may collect garbage, which may run ops, which come back here.
    if (std::exchange(resolving_, true)) return none_;
    const std::vector<void*> modules(modules_.rbegin(), modules_.rend());
    Gil gil;
    if (known_.size() >= kMostStacks || texts_.size() >= kMostTexts) forget();
    const std::string* frames = &*texts_.insert(describe(PyThreadState_GetFrame(thread), &pinned_)).first;
    const std::string* paths = &*texts_.insert(describe_modules(modules)).first;
    resolving_ = false;
    return known_[key] = {frames, paths, generation_};
  }

  // The stack of the one thread that is waiting in `backward()`, for an op that autograd's thread runs.
  const std::string& of_backward_caller(int64_t pass) {
    if (pass == pass_) return callers_;
    pass_ = pass;
    callers_.clear();
    Gil gil;
    void* list_frames = PySys_GetObject("_current_frames");
    void* frames = list_frames != nullptr ? PyObject_CallNoArgs(list_frames) : nullptr;
    int waiting = 0;
    void *thread = nullptr, *frame = nullptr;
    for (ssize_t at = 0; frames != nullptr && PyDict_Next(frames, &at, &thread, &frame);) {
      void* code = PyFrame_GetCode(frame);
      if (attribute(code, "co_name") == "_engine_run_backward") {
        Py_IncRef(frame);
        callers_ = describe(frame, nullptr);
        ++waiting;
      }
      Py_DecRef(code);
    }
    Py_DecRef(frames);
    if (waiting > 1) callers_.clear();
    return callers_;
  }

 private:
  static constexpr size_t kMostStacks = 65536, kMostTexts = 8192;

  template <typename Field>
  static Field read(const void* structure, int32_t offset) {
    Field field;
    std::memcpy(&field, static_cast<const char*>(structure) + offset, sizeof field);
    return field;
  }

  // Also finds the modules: layers of one class differ in nothing else.
  uint64_t fingerprint(const void* thread) {
    const void* frame = read<void*>(thread, interpreter.frames.in_thread);
    if (interpreter.frames.in_c_frame >= 0) frame = read<void*>(frame, interpreter.frames.in_c_frame);
    uint64_t hash = 0;
    modules_.clear();
    for (; frame != nullptr; frame = read<void*>(frame, interpreter.frames.previous)) {
      const void* code = read<void*>(frame, interpreter.frames.code);
      mix(hash, reinterpret_cast<uintptr_t>(code));
      mix(hash, read<uint32_t>(frame, interpreter.frames.instruction));
      if (code != interpreter.module_call || code == nullptr) continue;
      // From Python 3.14, a reference keeps flags in its lowest bits.
      if (const uintptr_t module = read<uintptr_t>(frame, interpreter.frames.first_local) & ~uintptr_t{3}) {
        modules_.push_back(reinterpret_cast<void*>(module));
        mix(hash, module);
        mix(hash, read<uintptr_t>(modules_.back(), sizeof(ssize_t)));  // its class, should the address be used again
      }
    }
    return hash;
  }

  // Takes over the reference to `frame`. Pinned code is kept alive, so that its address stays its own.
  static std::string describe(void* frame, std::unordered_set<void*>* pinned) {
    std::string text;
    while (frame != nullptr) {
      void* code = PyFrame_GetCode(frame);
      text += attribute(code, "co_filename") + ":" + std::to_string(PyFrame_GetLineNumber(frame)) + "\t" +
              attribute(code, "co_name") + "\n";
      if (pinned == nullptr || !pinned->insert(code).second) Py_DecRef(code);
      void* caller = PyFrame_GetBack(frame);
      Py_DecRef(frame);
      frame = caller;
    }
    return text;
  }

  void forget() {
    known_.clear();
    texts_.clear();
    ++generation_;
    for (void* code : std::exchange(pinned_, {})) Py_DecRef(code);
  }

  std::unordered_map<uint64_t, PythonStack> known_;
  std::unordered_set<std::string> texts_;
  std::unordered_set<void*> pinned_;
  std::vector<void*> modules_;
  uint64_t generation_ = 2;
  bool resolving_ = false;
  const std::string nothing_;
  const PythonStack none_{&nothing_, &nothing_, 0};
  std::string callers_;
  int64_t pass_ = -1;
};

}  // namespace pprof_run
