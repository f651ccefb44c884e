// Names the modules that are being called, as `named_modules()` would. The caller holds the GIL.
#pragma once

#include <deque>
#include <string>
#include <unordered_set>
#include <vector>

#include "python_api.h"

namespace pprof_run {

// The attribute path from `parent` down to `module`, each part after a dot. Empty if it is not in there.
inline std::string path_within(void* parent, void* module) {
  void* key = PyUnicode_FromString("_modules");
  std::deque<std::pair<void*, std::string>> waiting{{parent, ""}};
  std::unordered_set<void*> seen;
  std::string found;
  for (; !waiting.empty() && found.empty(); waiting.pop_front()) {
    void* children = PyObject_GenericGetAttr(waiting.front().first, key);
    PyErr_Clear();
    void *name = nullptr, *child = nullptr;
    for (ssize_t at = 0; children != nullptr && found.empty() && PyDict_Next(children, &at, &name, &child);) {
      if (!seen.insert(child).second) continue;
      waiting.emplace_back(child, waiting.front().second + "." + text_of(name));
      if (child == module) found = waiting.back().second;
    }
    Py_DecRef(children);
  }
  Py_DecRef(key);
  return found;
}

// A line for each module. Both they and the lines are outermost first.
inline std::string describe_modules(const std::vector<void*>& modules) {
  std::vector<std::string> paths;
  std::string text;
  for (void* module : modules) {
    std::string path;
    for (size_t outer = paths.size(); outer-- > 0 && path.empty();) {
      if (const std::string rest = path_within(modules[outer], module); !rest.empty()) path = paths[outer] + rest;
    }
    const bool is_compiled_root = path == "OptimizedModule._orig_mod";  // torch.compile's wrapper hides the class
    if (path.empty() || is_compiled_root) {
      void* type = PyObject_Type(module);
      path = (paths.empty() || is_compiled_root ? "" : paths.back() + ".") + attribute(type, "__name__");
      Py_DecRef(type);
    }
    text += paths.emplace_back(path) + "\n";
  }
  return text;
}

}  // namespace pprof_run
