// The Python stack of the running thread, as `path:line` lines from the innermost frame out.
//
// A stack is recognised by the addresses in its frames, which takes no GIL: a thread's frames stand still
// while it is inside an op. Only a new stack is resolved, under the GIL, through Python's public C API.
// No Python code runs here, since a pending Ctrl-C would be raised in it and lost.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

// Declared here, so that the build needs no Python headers.
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void* PyGILState_GetThisThreadState();
void* PyThreadState_GetFrame(void*);
void* PyFrame_GetBack(void*);
void* PyFrame_GetCode(void*);
int PyFrame_GetLineNumber(void*);
void* PyObject_GetAttrString(void*, const char*);
void* PyObject_CallNoArgs(void*);
void* PySys_GetObject(const char*);
int PyDict_Next(void*, ssize_t*, void**, void**);
void* PyUnicode_EncodeFSDefault(void*);
char* PyBytes_AsString(void*);
void PyErr_Fetch(void**, void**, void**);
void PyErr_Restore(void*, void*, void*);
void Py_IncRef(void*);
void Py_DecRef(void*);
}

namespace pprof_run {

// Byte offsets into the interpreter's own structures, which the agent has checked. See frame_layout.py.
struct FrameLayout {
  int32_t in_thread = -1;  // -1 if this Python's are unknown
  int32_t in_c_frame = -1;  // -1 if the thread points straight at its frame
  int32_t previous = 0;
  int32_t code = 0;
  int32_t instruction = 0;
};
inline FrameLayout frame_layout;

class PythonStacks {
 public:
  const std::string& own() {
    void* thread = PyGILState_GetThisThreadState();
    if (thread == nullptr) return unknown_ = "";
    const bool recognisable = frame_layout.in_thread >= 0;
    const uint64_t key = recognisable ? fingerprint(thread) : 0;
    if (recognisable) {
      if (key == 0) return unknown_ = "";
      if (const auto found = texts_.find(key); found != texts_.end()) return found->second;
    }
    Gil gil;
    if (!recognisable || texts_.size() >= kMostStacks) forget();
    return texts_[key] = describe(PyThreadState_GetFrame(thread), &pinned_);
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
  static constexpr size_t kMostStacks = 1024;

  // Leaves a pending exception as it was, and drops any of ours.
  struct Gil {
    Gil() { PyErr_Fetch(&type, &value, &traceback); }
    ~Gil() {
      PyErr_Restore(type, value, traceback);
      PyGILState_Release(state);
    }
    int state = PyGILState_Ensure();
    void *type, *value, *traceback;
  };

  template <typename Field>
  static Field read(const void* structure, int32_t offset) {
    Field field;
    std::memcpy(&field, static_cast<const char*>(structure) + offset, sizeof field);
    return field;
  }

  static uint64_t fingerprint(const void* thread) {
    const void* frame = read<void*>(thread, frame_layout.in_thread);
    if (frame_layout.in_c_frame >= 0) frame = read<void*>(frame, frame_layout.in_c_frame);
    uint64_t hash = 0;
    for (; frame != nullptr; frame = read<void*>(frame, frame_layout.previous)) {
      for (const uint64_t part : {read<uint64_t>(frame, frame_layout.code),
                                  uint64_t{read<uint32_t>(frame, frame_layout.instruction)}}) {
        hash = (hash ^ part) * 0x9E3779B97F4A7C15u;
        hash ^= hash >> 32;
      }
    }
    return hash;
  }

  static std::string attribute(void* code, const char* name) {
    void* value = PyObject_GetAttrString(code, name);
    void* bytes = value != nullptr ? PyUnicode_EncodeFSDefault(value) : nullptr;
    std::string text = bytes != nullptr ? PyBytes_AsString(bytes) : "";
    Py_DecRef(bytes);
    Py_DecRef(value);
    return text;
  }

  // Takes over the reference to `frame`. Pinned code is kept alive, so that its address stays its own.
  static std::string describe(void* frame, std::vector<void*>* pinned) {
    std::string text;
    while (frame != nullptr) {
      void* code = PyFrame_GetCode(frame);
      text += attribute(code, "co_filename") + ":" + std::to_string(PyFrame_GetLineNumber(frame)) + "\n";
      pinned != nullptr ? pinned->push_back(code) : Py_DecRef(code);
      void* caller = PyFrame_GetBack(frame);
      Py_DecRef(frame);
      frame = caller;
    }
    return text;
  }

  void forget() {
    texts_.clear();
    for (void* code : std::exchange(pinned_, {})) Py_DecRef(code);
  }

  std::unordered_map<uint64_t, std::string> texts_;
  std::vector<void*> pinned_;
  std::string unknown_, callers_;
  int64_t pass_ = -1;
};

}  // namespace pprof_run
